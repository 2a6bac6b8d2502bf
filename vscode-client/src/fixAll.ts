/** The command that applies every safe fix to the file or notebook being edited. */

import * as vscode from "vscode";
import { CodeActionRequest, type LanguageClient } from "vscode-languageclient/node";

const FILE = "source.fixAll.torchleaf";
const NOTEBOOK = `notebook.${FILE}`;

export async function fixAll(client: LanguageClient, document: vscode.TextDocument): Promise<void> {
  const cells = vscode.workspace.notebookDocuments
    .map((notebook) => notebook.getCells().map((cell) => cell.document))
    .find((documents) => documents.includes(document));
  const versions = () => (cells ?? [document]).map((one) => one.version).join();
  const before = versions();
  const start = { line: 0, character: 0 };
  const actions = await client.sendRequest(CodeActionRequest.type, {
    textDocument: client.code2ProtocolConverter.asTextDocumentIdentifier(document),
    range: { start, end: start },
    context: { diagnostics: [], only: [cells ? NOTEBOOK : FILE] },
  });
  const action = actions?.[0];
  const found = action && "edit" in action ? action.edit : undefined;
  const edit = await client.protocol2CodeConverter.asWorkspaceEdit(found);
  if (versions() !== before) {
    throw new Error("the text changed while the fixes were being checked, so none was applied.");
  }
  if (action && "disabled" in action && action.disabled) {
    throw new Error(action.disabled.reason);
  }
  if (edit) {
    await vscode.workspace.applyEdit(edit);
  } else {
    void vscode.window.showInformationMessage("torchleaf has no safe fix to apply here.");
  }
}
