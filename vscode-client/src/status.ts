/** The status bar's item: whether the server runs, and in which Python a probe would. */

import * as path from "node:path";
import * as vscode from "vscode";
import { ExecuteCommandRequest } from "vscode-languageclient/node";
import type { Interpreter } from "./interpreter";
import { plain } from "./messages";
import { DOCUMENTS, type Phase, type Server } from "./server";

const ICONS: Record<Phase, string> = {
  starting: "$(loading~spin)",
  running: "$(check)",
  stopped: "$(error)",
};
const LINKS = {
  "Choose Python": `workbench.action.openSettings?${encodeURIComponent('["torchleaf.python"]')}`,
  Restart: "torchleaf.restart",
  "Show Log": "torchleaf.showLog",
};

/** The server's answer to `torchleaf.python`. */
interface InUse {
  python: string | null;
  /** Why the Python that a setting names is not the one in use. */
  problem: string | null;
}

export function showStatus(server: Server, interpreter: Interpreter): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right, 99);
  item.name = "torchleaf";
  item.command = "torchleaf.showLog";
  const settingsFiles = vscode.workspace.createFileSystemWatcher("**/{pyproject,torchleaf}.toml");
  let inUse: InUse | undefined;
  let turn = 0;

  async function update(): Promise<void> {
    const own = ++turn;
    const document = vscode.window.activeTextEditor?.document;
    if (!document || !vscode.languages.match(DOCUMENTS, document)) {
      return item.hide();
    }
    draw();
    item.show();
    const answer = server.phase === "running" ? await ask(server, document) : undefined;
    if (own === turn) {
      inUse = answer;
      draw();
    }
  }

  function draw(): void {
    const { phase } = server;
    const [short, long] = describeProbes(interpreter, inUse);
    const problem = phase === "running" && inUse?.problem;
    const colour = phase === "stopped" ? "error" : problem && "warning";
    const icon = problem ? "$(warning)" : ICONS[phase];
    item.text = `${icon} torchleaf: ${phase === "running" ? short : phase}`;
    item.backgroundColor = colour
      ? new vscode.ThemeColor(`statusBarItem.${colour}Background`)
      : undefined;
    item.tooltip = tooltip(`${problem ? plain(problem) : `The server is ${phase}.`} ${long}`);
  }

  // After the listeners that tell the server of the same change.
  const soon = () => setTimeout(update);
  soon();
  return vscode.Disposable.from(
    item,
    settingsFiles,
    settingsFiles.onDidChange(soon),
    settingsFiles.onDidCreate(soon),
    settingsFiles.onDidDelete(soon),
    server.onDidChangePhase(soon),
    interpreter.onDidChange(soon),
    vscode.workspace.onDidChangeConfiguration(soon),
    vscode.window.onDidChangeActiveTextEditor(soon),
    // An environment may have been made or removed in another window.
    vscode.window.onDidChangeWindowState(soon),
    // A change of language closes the document and opens it again.
    vscode.workspace.onDidOpenTextDocument((document) => {
      if (document === vscode.window.activeTextEditor?.document) {
        soon();
      }
    }),
  );
}

async function ask(server: Server, document: vscode.TextDocument): Promise<InUse | undefined> {
  try {
    const client = await server.running();
    return await client.sendRequest(ExecuteCommandRequest.type, {
      command: "torchleaf.python",
      arguments: [{ uri: client.code2ProtocolConverter.asUri(document.uri) }],
    });
  } catch {
    return undefined; // The server has stopped meanwhile, and its phase says so.
  }
}

function describeProbes({ choice }: Interpreter, inUse?: InUse): [short: string, long: string] {
  if (!vscode.workspace.isTrusted) {
    return ["no probes", "No probe runs until you trust this workspace."];
  }
  const launcher = vscode.workspace.getConfiguration("torchleaf").get("probe.launcher", "");
  if (launcher) {
    return ["launcher", `Probes run through the launcher "${launcher}".`];
  }
  if (!inUse?.python) {
    return inUse ? ["no Python", "The project's environment has no Python."] : ["…", ""];
  }
  const origin =
    choice && !inUse.problem
      ? `It comes from ${choice.origin}.`
      : "It comes from the project's settings, the active environment, .venv or PATH.";
  return [nameOf(inUse.python), `Probes run in ${inUse.python}. ${origin}`];
}

/** `.venv` for `/project/.venv/bin/python`, but the whole of `/usr/bin/python3`. */
function nameOf(python: string): string {
  const prefix = python.replace(/([\\/](bin|Scripts))?[\\/]python[^\\/]*$/, "");
  return /^(\/usr(\/local)?)?$/.test(prefix) ? python : path.basename(prefix);
}

function tooltip(text: string): vscode.MarkdownString {
  const links = Object.entries(LINKS).map(([title, command]) => `[${title}](command:${command})`);
  // Not `appendText`, whose spaces never wrap.
  const escaped = text.replace(/[\\`*_[\]<>~&]/g, "\\$&");
  const markdown = new vscode.MarkdownString(`${escaped}\n\n${links.join(" · ")}`);
  markdown.isTrusted = true;
  return markdown;
}
