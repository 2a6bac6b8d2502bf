/** Applies every safe fix to a file or a notebook: by a command, and on saving a notebook. */

import * as vscode from "vscode";
import { CodeActionRequest, type LanguageClient } from "vscode-languageclient/node";
import type { Server } from "./server";

const FILE = "source.fixAll.torchleaf";
const NOTEBOOK = `notebook.${FILE}`;

export async function fixAll(client: LanguageClient, document: vscode.TextDocument): Promise<void> {
  const cells = cellsBeside(document);
  const before = versionsAround(document);
  const action = await ask(client, document, cells ? NOTEBOOK : FILE);
  if (versionsAround(document) !== before) {
    throw new Error("the text changed while the fixes were being checked, so none was applied.");
  }
  if (action?.disabled) {
    throw new Error(action.disabled.reason);
  }
  if (action?.edit) {
    await vscode.workspace.applyEdit(action.edit);
  } else {
    void vscode.window.showInformationMessage("torchleaf has no safe fix to apply here.");
  }
}

/** On saving a notebook, VS Code asks only its first cell, which need not be Python. */
export function answerForOtherCells(server: Server): vscode.Disposable {
  const kind = vscode.CodeActionKind.Empty.append(NOTEBOOK);
  let questions = 0;
  const provider: vscode.CodeActionProvider = {
    async provideCodeActions(document, _, { only }, token) {
      const python = cellsBeside(document)?.find((cell) => cell.languageId === "python");
      const isWanted = only?.value && only.contains(kind) && document.languageId !== "python";
      if (!isWanted || !python || server.phase === "stopped") {
        return [];
      }
      const [before, isFirst] = [versionsAround(python), ++questions === 1];
      const action = await ask(await server.running(), python, NOTEBOOK);
      // The first question starts the Markdown extension. When that registers its own actions,
      // VS Code drops the question and saves without the fixes.
      const wasDropped = isFirst && token.isCancellationRequested;
      if (wasDropped && action?.edit && versionsAround(python) === before) {
        await vscode.workspace.applyEdit(action.edit);
        await notebookOf(python)?.save();
      }
      return action ? [action] : [];
    },
  };
  return vscode.languages.registerCodeActionsProvider({ notebookType: "*" }, provider, {
    providedCodeActionKinds: [kind],
  });
}

function versionsAround(document: vscode.TextDocument): string {
  return (cellsBeside(document) ?? [document]).map((one) => one.version).join();
}

/** All the cells of the notebook that a document is a cell of. */
function cellsBeside(document: vscode.TextDocument): vscode.TextDocument[] | undefined {
  return notebookOf(document)
    ?.getCells()
    .map((cell) => cell.document);
}

function notebookOf(document: vscode.TextDocument): vscode.NotebookDocument | undefined {
  return vscode.workspace.notebookDocuments.find((notebook) =>
    notebook.getCells().some((cell) => cell.document === document),
  );
}

async function ask(
  client: LanguageClient,
  document: vscode.TextDocument,
  kind: string,
): Promise<vscode.CodeAction | undefined> {
  const start = { line: 0, character: 0 };
  const actions = await client.sendRequest(CodeActionRequest.type, {
    textDocument: client.code2ProtocolConverter.asTextDocumentIdentifier(document),
    range: { start, end: start },
    context: { diagnostics: [], only: [kind] },
  });
  const [action] = await client.protocol2CodeConverter.asCodeActionResult(actions ?? []);
  return action instanceof vscode.CodeAction ? action : undefined;
}
