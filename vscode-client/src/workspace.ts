/** The command that checks every file of the workspace. */

import * as vscode from "vscode";
import {
  ExecuteCommandRequest,
  type LanguageClient,
  WorkDoneProgress,
} from "vscode-languageclient/node";

export const CHECK_WORKSPACE = "torchleaf.checkWorkspace";

interface Answer {
  files: number;
  findings: number;
}

export async function checkWorkspace(client: LanguageClient): Promise<void> {
  const workDoneToken = `torchleaf/check/${Date.now()}`;
  // The server's own progress goes to the status bar, where it has no Cancel button.
  const answer: Answer | undefined = await vscode.window.withProgress(
    {
      title: "torchleaf: checking the workspace",
      location: vscode.ProgressLocation.Notification,
      cancellable: true,
    },
    (progress, token) => {
      let shown = 0;
      const listener = client.onProgress(WorkDoneProgress.type, workDoneToken, (step) => {
        if (step.kind === "report" && step.percentage !== undefined) {
          progress.report({ message: step.message, increment: step.percentage - shown });
          shown = step.percentage;
        }
      });
      const params = { command: CHECK_WORKSPACE, workDoneToken };
      return client
        .sendRequest(ExecuteCommandRequest.type, params, token)
        .catch((error) => (token.isCancellationRequested ? undefined : Promise.reject(error)))
        .finally(() => listener.dispose());
    },
  );
  if (answer) {
    const found = `${count(answer.findings, "finding")} in ${count(answer.files, "file")}`;
    void vscode.window.showInformationMessage(`torchleaf: ${found}.`);
    if (answer.findings) {
      await vscode.commands.executeCommand("workbench.actions.view.problems");
    }
  }
}

function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
