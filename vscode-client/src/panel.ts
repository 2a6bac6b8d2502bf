/** A side panel that shows the graph or the table of parameters, and keeps up with edits. */

import * as vscode from "vscode";
import { ExecuteCommandRequest, type Location } from "vscode-languageclient/node";
import { Anchor } from "./anchor";
import { reason } from "./messages";
import { page } from "./page";
import type { Server } from "./server";

const PAUSE_MS = 250;

/** The part of the server's answer that is shown. */
export interface Answer {
  name?: string;
  svg?: string;
  nodes?: { opens: string[] }[];
  lines?: unknown;
  locations: Location[];
}

/** What the page's script sends. */
interface Message {
  ready?: boolean;
  node?: number;
  /** The node whose fold is to be opened. */
  open?: number;
  /** Asks to close the fold that was opened last. */
  close?: boolean;
  /** The room for the picture, in pixels. */
  width?: number;
}

export class Panel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private anchor: Anchor | undefined;
  private column: vscode.ViewColumn | undefined;
  private answer: Answer | undefined;
  /** Why the picture is out of date, if it is. */
  private problem = "";
  private asked = 0;
  /** Counts the tensors that have been asked about. */
  private question = 0;
  /** The keys of each fold that the user has opened, in order. */
  private opened: string[][] = [];
  private width: number | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly subscriptions: vscode.Disposable[];

  constructor(
    private readonly home: vscode.Uri,
    private readonly server: Server,
    /** Names the server's command, and the page's files in `media/`. */
    private readonly kind: "graph" | "params",
  ) {
    this.subscriptions = [
      vscode.workspace.onDidChangeTextDocument((event) => {
        this.anchor?.follow(event);
        // What is shown may pass through any other file or cell.
        if (event.document.languageId === "python" && event.contentChanges.length) {
          this.refreshSoon();
          if (!this.anchor) {
            this.draw(this.answer, "The code has changed since this run.");
          }
        }
      }),
      vscode.workspace.onDidOpenTextDocument((document) => {
        if (this.anchor?.reopen(document)) {
          this.refreshSoon();
        }
      }),
      vscode.workspace.onDidChangeNotebookDocument(() => this.refreshSoon()),
      server.onDidChangePhase(() => this.refreshSoon()),
    ];
  }

  /** Where there is nothing to show this throws, and an open panel keeps what it has. */
  async show(editor: vscode.TextEditor): Promise<void> {
    const anchor = new Anchor(editor.document, editor.selection.active);
    const answer = await this.ask(anchor, []);
    this.question++;
    this.opened = [];
    this.anchor = anchor;
    this.present(answer, editor);
  }

  /** On its own, this is for the answer of a run, which cannot follow edits. */
  present(answer: Answer, editor: vscode.TextEditor): void {
    this.asked++;
    this.column = editor.viewColumn ?? vscode.window.activeNotebookEditor?.viewColumn;
    this.panel ??= this.open();
    this.panel.reveal(undefined, true);
    this.draw(answer, "");
  }

  dispose(): void {
    this.panel?.dispose();
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private open(): vscode.WebviewPanel {
    const media = vscode.Uri.joinPath(this.home, "media");
    const panel = vscode.window.createWebviewPanel(
      `torchleaf.${this.kind}`,
      "torchleaf",
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      { enableScripts: true, enableForms: false, localResourceRoots: [media] },
    );
    panel.webview.onDidReceiveMessage((message) => this.hear(message));
    panel.onDidDispose(() => {
      clearTimeout(this.timer);
      this.panel = this.anchor = this.answer = undefined;
    });
    panel.webview.html = page(panel.webview, media, this.kind);
    return panel;
  }

  private hear({ ready, node, open, close, width }: Message): void {
    // A hidden panel loses its page, and loads it again when it is shown.
    if (ready) {
      this.draw(this.answer, this.problem);
    } else if (node !== undefined) {
      void this.jumpTo(node);
    } else if (open !== undefined) {
      this.opened.push(this.answer?.nodes?.[open]?.opens ?? []);
    } else if (close) {
      this.opened.pop();
    }
    const isResized = width !== undefined && width > 0 && width !== this.width;
    this.width = isResized ? width : this.width;
    if (isResized || close || open !== undefined) {
      this.refreshSoon();
    }
  }

  private async ask({ document, position }: Anchor, open: string[]): Promise<Answer> {
    const client = await this.server.running();
    const convert = client.code2ProtocolConverter;
    const question = { uri: convert.asUri(document.uri), position: convert.asPosition(position) };
    return client.sendRequest(ExecuteCommandRequest.type, {
      command: `torchleaf.${this.kind}`,
      arguments: [{ ...question, open, width: this.width }],
    });
  }

  private refreshSoon(): void {
    clearTimeout(this.timer);
    this.asked++;
    if (this.anchor) {
      this.timer = setTimeout(() => this.refresh(), PAUSE_MS);
    }
  }

  private async refresh(): Promise<void> {
    const { anchor, asked } = this;
    let answer = this.answer;
    let problem = "";
    try {
      answer = anchor && (await this.ask(anchor, this.opened.flat()));
    } catch (error) {
      problem = `This is an earlier ${this.kind === "graph" ? "picture" : "table"}: ${reason(error)}`;
    }
    if (asked === this.asked) {
      this.draw(answer, problem);
    }
  }

  private draw(answer: Answer | undefined, problem: string): void {
    if (this.panel && answer) {
      this.answer = answer;
      this.problem = problem;
      const table = this.anchor ? "Parameters" : "Observed";
      this.panel.title = this.kind === "graph" ? `Graph: ${answer.name}` : table;
      const { svg, lines } = answer;
      void this.panel.webview.postMessage({
        svg,
        lines,
        problem,
        question: this.question,
        folds: answer.nodes?.map((node) => node.opens.length > 0),
        isOpened: this.opened.length > 0,
      });
    }
  }

  private async jumpTo(node: number): Promise<void> {
    const location = this.answer?.locations[node];
    if (location) {
      const { start, end } = location.range;
      // Unlike `showTextDocument`, this also opens a notebook at one of its cells.
      await vscode.commands.executeCommand("vscode.open", vscode.Uri.parse(location.uri), {
        viewColumn: this.column,
        selection: new vscode.Range(start.line, start.character, end.line, end.character),
      });
    }
  }
}
