/** The command that runs a script for a few steps, and shows what became of each parameter. */

import * as vscode from "vscode";
import {
  ExecuteCommandRequest,
  type LanguageClient,
  WorkDoneProgress,
} from "vscode-languageclient/node";
import type { Answer, Panel } from "./panel";

export async function observe(
  client: LanguageClient,
  editor: vscode.TextEditor,
  panel: Panel,
  memory: vscode.Memento,
): Promise<void> {
  if (!vscode.workspace.isTrusted) {
    throw new Error("no script runs in a workspace that is not trusted.");
  }
  const { document } = editor;
  const uri = client.code2ProtocolConverter.asUri(document.uri);
  const key = `observe ${document.uri.path}`;
  const steps = vscode.workspace.getConfiguration("torchleaf", document).get("observe.steps");
  const isCell = document.uri.scheme === "vscode-notebook-cell";
  const args = await vscode.window.showInputBox({
    title: `Observe ${vscode.workspace.asRelativePath(document.uri.path)}`,
    prompt: `This runs it for ${steps} optimizer steps, and what it writes is written.`,
    placeHolder: isCell ? "A notebook needs no arguments" : "Its arguments, if it takes any",
    value: memory.get(key, ""),
  });
  if (args === undefined) {
    return;
  }
  await memory.update(key, args);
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
