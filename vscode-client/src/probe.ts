/** Asks the server for a probe, and shows its answer. */

import * as vscode from "vscode";
import {
  type CodeAction,
  CodeActionRequest,
  CodeActionTriggerKind,
  ExecuteCommandRequest,
  type LanguageClient,
} from "vscode-languageclient/node";
import type { Arguments } from "./arguments";
import { openSetting, plain, reporting, settingIn } from "./messages";
import type { Slices } from "./slices";

export const PROBE = "torchleaf.probe";
export const VERIFY_FIX = "torchleaf.verifyFix";
const ARGUMENTS = "Set Arguments";
const OPEN_SETTING = "Open Setting";
const DETAILS = "Show Details";
const NOTIFICATION = vscode.ProgressLocation.Notification;

export interface Question {
  uri: string;
  position: { line: number; character: number };
  showSlice?: boolean;
  /** The title of the fix to verify. */
  fix?: string;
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

/** The question with the fix that the user picks, if there are several. */
export async function withFix(
  client: LanguageClient,
  question: Question,
): Promise<Question | undefined> {
  const { uri, position } = question;
  const asked = client.sendRequest(CodeActionRequest.type, {
    textDocument: { uri },
    range: { start: position, end: position },
    context: { diagnostics: [], triggerKind: CodeActionTriggerKind.Invoked },
  });
  const progress = { title: "torchleaf: finding the fixes", location: NOTIFICATION };
  const menu = ((await vscode.window.withProgress(progress, () => asked)) ?? []) as CodeAction[];
  const preferred = menu.find((action) => action.isPreferred)?.title;
  const choices = menu
    .filter((action) => action.command?.command === VERIFY_FIX)
    .map((action) => ({ label: action.command?.arguments?.[0].fix as string }))
    // As in the lightbulb's menu.
    .sort((one, other) => Number(other.label === preferred) - Number(one.label === preferred));
  if (choices.length < 2) {
    return question;
  }
  const choice = await vscode.window.showQuickPick(choices, { placeHolder: "The fix to verify" });
  return choice && { ...question, fix: choice.label };
}

export class Prober {
  constructor(
    private readonly running: () => Promise<LanguageClient>,
    private readonly slices: Slices,
    private readonly scripts: Arguments,
  ) {}

  async ask(command: string, question: Question): Promise<void> {
    const client = await this.running();
    const script = client.protocol2CodeConverter.asUri(question.uri);
    const args = this.scripts.of(script);
    const params = { command, arguments: [args ? { ...question, args } : question] };
    const title = question.showSlice ? "torchleaf: making the slice" : "torchleaf: asking torch";
    const answer: Answer | undefined = await vscode.window.withProgress(
      { title, location: NOTIFICATION, cancellable: true },
      (_, token) =>
        client
          .sendRequest(ExecuteCommandRequest.type, params, token)
          .catch((error) => (token.isCancellationRequested ? undefined : Promise.reject(error))),
    );
    if (answer && question.showSlice) {
      if (!answer.slice) {
        throw new Error(answer.summary);
      }
      await this.slices.show(answer.slice);
    } else if (answer) {
      // Not awaited: a notification may never be answered.
      void reporting(() => this.tell(answer, script, () => this.ask(command, question)));
    }
  }

  private async tell(
    answer: Answer,
    script: vscode.Uri,
    again: () => Promise<void>,
  ): Promise<void> {
    const sentences = sentencesOf(answer);
    const setting = settingIn(answer.summary);
    const lacksArguments = setting === "torchleaf.probe.args";
    const buttons = [
      ...(lacksArguments || this.scripts.of(script) ? [ARGUMENTS] : []),
      ...(setting && !lacksArguments ? [OPEN_SETTING] : []),
      DETAILS,
    ];
    const isClear = answer.status === "observed" && !answer.contradiction;
    const show = isClear ? vscode.window.showInformationMessage : vscode.window.showWarningMessage;
    const button = await show(sentences.join(" "), ...buttons);
    if (button === DETAILS) {
      await this.slices.show(detailsOf(answer, sentences));
    } else if (button === OPEN_SETTING && setting) {
      await openSetting(setting);
    } else if (button === ARGUMENTS) {
      const prompt = "The script's arguments, which are kept for its later probes.";
      if ((await this.scripts.ask(script, "Probe", prompt)) !== undefined) {
        await again();
      }
    }
  }
}

function sentencesOf(answer: Answer): string[] {
  const count = answer.substitutions.length;
  return [
    ...(answer.fix ? [`Fix: ${answer.fix}`, answer.summary] : [`Probe ${answer.summary}`]),
    ...answer.notes,
    ...(count
      ? [`The probe replaced or left out ${count} part${count > 1 ? "s" : ""} of your code`]
      : []),
    ...(answer.contradiction ? [answer.contradiction] : []),
  ].map((sentence) => plain(sentence.replace(/\.?$/, ".")));
}

/** The slice, under comments that say nothing twice and fit beside the code. */
function detailsOf({ slice, substitutions, error, summary }: Answer, sentences: string[]): string {
  const lines = [
    ...sentences,
    ...substitutions.filter((substitution) => !slice.includes(substitution)),
    ...(error && !summary.includes(error) ? error.split(/[\r\n]+/) : []),
  ].flatMap((line) => line.match(/\S.{0,54}(?=\s|$)|\S+/g) ?? []);
  return `${lines.map((line) => `# ${line}\n`).join("")}\n${slice}`;
}
