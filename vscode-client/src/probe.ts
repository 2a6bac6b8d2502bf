/** Asks the server for a probe, and shows its answer. */

import * as vscode from "vscode";
import { ExecuteCommandRequest, type LanguageClient } from "vscode-languageclient/node";
import { plain } from "./messages";
import type { Slices } from "./slices";

export const PROBE = "torchleaf.probe";
export const VERIFY_FIX = "torchleaf.verifyFix";

export interface Question {
  uri: string;
  position: { line: number; character: number };
  showSlice?: boolean;
}

/** The part of the server's answer that is shown. */
interface Answer {
  status: "observed" | "raised" | "inconclusive";
  summary: string;
  slice: string;
  error: string | null;
  contradiction: string | null;
  notes: string[];
  substitutions: string[];
  /** Only when a fix is verified. The rest is then about the fixed code. */
  fix?: string;
}

export function questionAt(client: LanguageClient, editor: vscode.TextEditor): Question {
  const { textDocument, position } = client.code2ProtocolConverter.asTextDocumentPositionParams(
    editor.document,
    editor.selection.active,
  );
  return { uri: textDocument.uri, position };
}

export async function ask(
  client: LanguageClient,
  slices: Slices,
  command: string,
  question: Question,
): Promise<void> {
  const title = question.showSlice ? "torchleaf: making the slice" : "torchleaf: asking torch";
  const answer: Answer | undefined = await vscode.window.withProgress(
    { title, location: vscode.ProgressLocation.Notification, cancellable: true },
    (_, token) =>
      client
        .sendRequest(ExecuteCommandRequest.type, { command, arguments: [question] }, token)
        .catch((error) => (token.isCancellationRequested ? undefined : Promise.reject(error))),
  );
  if (answer && question.showSlice) {
    if (!answer.slice) {
      throw new Error(answer.summary);
    }
    await slices.show(answer.slice);
  } else if (answer) {
    // Not awaited: a notification may never be answered.
    void tell(answer, slices);
  }
}

async function tell(answer: Answer, slices: Slices): Promise<void> {
  const count = answer.substitutions.length;
  const sentences = [
    ...(answer.fix ? [`Fix: ${answer.fix}`, answer.summary] : [`Probe ${answer.summary}`]),
    ...answer.notes,
    ...(count
      ? [`The probe replaced or left out ${count} part${count > 1 ? "s" : ""} of your code`]
      : []),
    ...(answer.contradiction ? [answer.contradiction] : []),
  ].map((sentence) => plain(sentence.replace(/\.?$/, ".")));
  const isClear = answer.status === "observed" && !answer.contradiction;
  const show = isClear ? vscode.window.showInformationMessage : vscode.window.showWarningMessage;
  if (await show(sentences.join(" "), "Show Details")) {
    const lines = [
      ...sentences,
      ...answer.substitutions,
      ...(answer.error?.split(/[\r\n]+/) ?? []),
    ];
    await slices.show(`${lines.map((line) => `# ${line}\n`).join("")}\n${answer.slice}`);
  }
}
