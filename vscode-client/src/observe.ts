/** The command that runs a script for a few steps, and shows what became of each parameter. */

import * as vscode from "vscode";
import {
  ExecuteCommandRequest,
  type LanguageClient,
  WorkDoneProgress,
} from "vscode-languageclient/node";
import type { Arguments } from "./arguments";
import type { Answer, Panel } from "./panel";

export async function observe(
  client: LanguageClient,
  editor: vscode.TextEditor,
  panel: Panel,
  scripts: Arguments,
): Promise<void> {
  if (!vscode.workspace.isTrusted) {
    throw new Error("no script runs in a workspace that is not trusted.");
  }
  const { document } = editor;
  const uri = client.code2ProtocolConverter.asUri(document.uri);
  const steps = vscode.workspace.getConfiguration("torchleaf", document).get("observe.steps");
  const prompt = `Runs it for ${steps} optimizer steps. Any files that it saves are really written.`;
  const args = await scripts.ask(document.uri, "Observe", prompt);
  if (args === undefined) {
    return;
  }
  // The script imports the others from their files.
  const files = vscode.workspace.textDocuments.filter(
    (one) => one.isDirty && one.languageId === "python" && one.uri.scheme === "file",
  );
  await Promise.all(files.map((one) => one.save()));
  const answer = await run(client, { uri, args, steps });
  if (answer) {
    panel.present(answer, editor);
  }
}

function run(client: LanguageClient, question: object): Thenable<Answer | undefined> {
  const workDoneToken = `torchleaf/observe/${Date.now()}`;
  return vscode.window.withProgress(
    {
      title: "torchleaf: observing",
      location: vscode.ProgressLocation.Notification,
      cancellable: true,
    },
    (progress, token) => {
      const listener = client.onProgress(WorkDoneProgress.type, workDoneToken, (step) => {
        if (step.kind === "report") {
          progress.report({ message: step.message });
        }
      });
      const params = { command: "torchleaf.observe", arguments: [question], workDoneToken };
      return client
        .sendRequest(ExecuteCommandRequest.type, params, token)
        .catch((error) => (token.isCancellationRequested ? undefined : Promise.reject(error)))
        .finally(() => listener.dispose());
    },
  );
}
