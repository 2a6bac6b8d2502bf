/** The project's Python: the one whose packages are read, and in which probes run. */

import { PVSC_EXTENSION_ID, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";
import { expand } from "./programs";

const ENVIRONMENTS_ID = "ms-python.vscode-python-envs";

export interface Choice {
  python: string;
  origin: string;
}

/** Another extension, in which the user selects a Python. */
interface Selector {
  name: string;
  selected(folder: vscode.WorkspaceFolder | undefined): Promise<string | undefined>;
  onDidChange: vscode.Event<unknown>;
}

/** The part of the Python Environments extension's API that is used. */
interface Environments {
  getEnvironment(scope?: vscode.Uri): Promise<{ execInfo: { run: Run } } | undefined>;
  onDidChangeEnvironment: vscode.Event<unknown>;
}

interface Run {
  executable: string;
}

/** Follows the folder of the file being edited, since each folder may have its own Python. */
export class Interpreter implements vscode.Disposable {
  /** Undefined leaves it to the server, which knows the project's settings, `.venv` and PATH. */
  choice: Choice | undefined;
  private folder: vscode.WorkspaceFolder | undefined;
  private selector: Selector | undefined;
  private turn = 0;
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly log: vscode.LogOutputChannel) {
    this.subscriptions = [
      this.changed,
      vscode.window.onDidChangeActiveTextEditor(() => this.update()),
      vscode.workspace.onDidChangeConfiguration(() => this.update()),
      vscode.workspace.onDidChangeWorkspaceFolders(() => this.update()),
      vscode.workspace.onDidGrantWorkspaceTrust(() => this.connect()),
      vscode.extensions.onDidChange(() => this.connect()),
    ];
    void this.update();
    // Not awaited: the other extensions can take many seconds to start.
    void this.connect();
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private async connect(): Promise<void> {
    // They would offer an untrusted workspace's own environment.
    for (const find of vscode.workspace.isTrusted ? [environments, pythonExtension] : []) {
      const selector = await find().catch((error) => this.warn(error));
      if (selector && selector.name !== this.selector?.name) {
        this.selector = selector;
        this.subscriptions.push(selector.onDidChange(() => this.update()));
        await this.update();
      }
      if (selector) {
        return;
      }
    }
  }

  /** The setting counts at once, so that the server's first start can use it. */
  private async update(): Promise<void> {
    const turn = ++this.turn;
    this.folder = activeFolder() ?? this.folder ?? vscode.workspace.workspaceFolders?.[0];
    const { folder, selector } = this;
    let python = vscode.workspace.getConfiguration("torchleaf", folder).get("python", "");
    let origin = "the setting torchleaf.python";
    if (!python && selector) {
      python = (await selector.selected(folder).catch((error) => this.warn(error))) ?? "";
      origin = selector.name;
    }
    const choice = python ? { python: expand(python, folder), origin } : undefined;
    const isNew = choice?.python !== this.choice?.python || choice?.origin !== this.choice?.origin;
    if (isNew && turn === this.turn) {
      this.choice = choice;
      this.changed.fire();
    }
  }

  private warn(error: unknown): undefined {
    this.log.warn(`The extension that selects the Python did not answer: ${error}`);
  }
}

async function environments(): Promise<Selector | undefined> {
  // It gives no API while the setting python.useEnvironmentsExtension is off.
  const extension = vscode.extensions.getExtension<Environments | undefined>(ENVIRONMENTS_ID);
  const api = await extension?.activate();
  return (
    api && {
      name: "the Python Environments extension",
      selected: async (folder) => (await api.getEnvironment(folder?.uri))?.execInfo.run.executable,
      onDidChange: api.onDidChangeEnvironment,
    }
  );
}

async function pythonExtension(): Promise<Selector | undefined> {
  if (!vscode.extensions.getExtension(PVSC_EXTENSION_ID)) {
    return undefined;
  }
  const api = (await PythonExtension.api()).environments;
  return {
    name: "the Python extension",
    selected: async (folder) => {
      const { path } = api.getActiveEnvironmentPath(folder);
      // A bare "python" is its way of saying that nothing is selected.
      return path === "python" ? undefined : path;
    },
    onDidChange: api.onDidChangeActiveEnvironmentPath,
  };
}

function activeFolder(): vscode.WorkspaceFolder | undefined {
  const document = vscode.window.activeTextEditor?.document;
  if (document?.languageId !== "python") {
    return undefined;
  }
  const isCell = document.uri.scheme === "vscode-notebook-cell";
  const uri = isCell ? vscode.window.activeNotebookEditor?.notebook.uri : document.uri;
  return uri && vscode.workspace.getWorkspaceFolder(uri);
}
