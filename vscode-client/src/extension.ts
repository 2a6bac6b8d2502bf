/** Puts the extension together, and lists its commands. */

import * as vscode from "vscode";
import { Arguments } from "./arguments";
import { answerForOtherCells, fixAll } from "./fixAll";
import { Interpreter } from "./interpreter";
import { reporting } from "./messages";
import { observe } from "./observe";
import { Panel } from "./panel";
import { PROBE, Prober, questionAt, VERIFY_FIX, withFix } from "./probe";
import { DOCUMENTS, Server } from "./server";
import { Slices } from "./slices";
import { showStatus } from "./status";
import { CHECK_WORKSPACE, checkWorkspace } from "./workspace";

let current: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("torchleaf", { log: true });
  const interpreter = new Interpreter(log);
  const slices = new Slices();
  const scripts = new Arguments(context.workspaceState);
  const prober = new Prober(() => server.running(), slices, scripts);
  const server: Server = new Server(context.extensionPath, interpreter, log, {
    // The lightbulb's probes come this way, and their answers would otherwise be dropped.
    executeCommand: (command, args, next) =>
      command === PROBE || command === VERIFY_FIX
        ? reporting(() => prober.ask(command, args[0]))
        : next(command, args),
  });
  const probe = (showSlice: boolean) => async (editor: vscode.TextEditor) =>
    prober.ask(PROBE, { ...questionAt(await server.running(), editor), showSlice });
  const verify = async (editor: vscode.TextEditor) => {
    const client = await server.running();
    const question = await withFix(client, questionAt(client, editor));
    await (question && prober.ask(VERIFY_FIX, question));
  };
  const graph = new Panel(context.extensionUri, server, "graph");
  const params = new Panel(context.extensionUri, server, "params");
  const observed = new Panel(context.extensionUri, server, "params");
  current = server;

  context.subscriptions.push(
    log,
    interpreter,
    slices,
    graph,
    params,
    observed,
    showStatus(server, interpreter),
    answerForOtherCells(server),
    interpreter.onDidChange(() => server.reconfigure()),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("torchleaf.serverPath")) {
        void server.restart();
      } else if (change.affectsConfiguration("torchleaf")) {
        void server.reconfigure();
      }
    }),
    // The server is told once, as it starts, whether it may probe.
    vscode.workspace.onDidGrantWorkspaceTrust(() => server.restart()),
    vscode.commands.registerCommand("torchleaf.restart", () => server.restart()),
    vscode.commands.registerCommand("torchleaf.showLog", () => log.show()),
    vscode.commands.registerCommand(CHECK_WORKSPACE, () =>
      reporting(async () => checkWorkspace(await server.running())),
    ),
    editorCommand("torchleaf.showGraph", (editor) => graph.show(editor)),
    editorCommand("torchleaf.showParams", (editor) => params.show(editor)),
    editorCommand("torchleaf.observeScript", async (editor) =>
      observe(await server.running(), editor, observed, scripts),
    ),
    editorCommand("torchleaf.probeTensor", probe(false)),
    editorCommand("torchleaf.showSlice", probe(true)),
    editorCommand("torchleaf.verifyTheFix", verify),
    editorCommand("torchleaf.fixAll", async ({ document }) =>
      fixAll(await server.running(), document),
    ),
  );
  void server.restart();
}

export function deactivate(): Promise<void> | undefined {
  return current?.stop();
}

function editorCommand(
  name: string,
  run: (editor: vscode.TextEditor) => Promise<void>,
): vscode.Disposable {
  return vscode.commands.registerCommand(name, () =>
    reporting(async () => {
      const editor = vscode.window.activeTextEditor;
      if (!editor || !vscode.languages.match(DOCUMENTS, editor.document)) {
        throw new Error("put the cursor in a Python file or cell first.");
      }
      await run(editor);
    }),
  );
}
