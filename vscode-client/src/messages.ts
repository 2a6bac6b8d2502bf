/** Shows the server's complaints, each with a button that leads to where it is put right. */

import * as vscode from "vscode";

const ONE_LINE = 55;
const SETTING = /setting `?(torchleaf(?:\.\w+)+)/;
const FILE = /Correct the file `(.+\.toml)`\.$/;

/** A notification takes no Markdown but links, which the program's own text must not make. */
export function plain(text: string): string {
  return text.replaceAll("`", "").replaceAll("](", "] (");
}

export function settingIn(text: string): string | undefined {
  return SETTING.exec(text)?.[1];
}

export function reason(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A message with a button is shown whole. One without is cut off after a line. */
export async function complain(text: string): Promise<void> {
  const file = FILE.exec(text)?.[1];
  const setting = settingIn(text);
  const button = file ? "Open File" : setting ? "Open Setting" : "Show Log";
  const isShort = !file && !setting && text.length <= ONE_LINE;
  if (!(await vscode.window.showErrorMessage(plain(text), ...(isShort ? [] : [button])))) {
    return;
  }
  if (file) {
    await vscode.window.showTextDocument(vscode.Uri.file(file));
  } else if (setting) {
    await openSetting(setting);
  } else {
    await vscode.commands.executeCommand("torchleaf.showLog");
  }
}

export async function reporting(work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    void complain(`torchleaf: ${reason(error)}`);
  }
}

/** On the tab that holds the value in force, where a change will take effect. */
export async function openSetting(name: string): Promise<void> {
  const isOwn = vscode.workspace.getConfiguration().inspect(name)?.workspaceValue !== undefined;
  const command = isOwn ? "openWorkspaceSettings" : "openSettings";
  await vscode.commands.executeCommand(`workbench.action.${command}`, { query: `@id:${name}` });
}
