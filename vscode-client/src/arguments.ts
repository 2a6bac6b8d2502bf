/** Each script's command-line arguments, which the probe and `observe` share. */

import * as vscode from "vscode";

export class Arguments {
  constructor(private readonly memory: vscode.Memento) {}

  of(script: vscode.Uri): string {
    return this.memory.get(keyOf(script), "");
  }

  /** Undefined if the user gives up. */
  async ask(script: vscode.Uri, verb: string, prompt: string): Promise<string | undefined> {
    const isCell = script.scheme === "vscode-notebook-cell";
    const args = await vscode.window.showInputBox({
      title: `${verb} ${vscode.workspace.asRelativePath(script.path)}`,
      prompt,
      placeHolder: isCell ? "A notebook needs no arguments" : "Its arguments, if it takes any",
      value: this.of(script),
    });
    if (args !== undefined) {
      await this.memory.update(keyOf(script), args);
    }
    return args;
  }
}

function keyOf(script: vscode.Uri): string {
  return `arguments ${script.path}`;
}
