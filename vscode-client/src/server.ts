/** The server's lifetime, and the settings that it is given. */

import * as vscode from "vscode";
import {
  DidChangeConfigurationNotification,
  LanguageClient,
  type LanguageClientOptions,
  type Middleware,
  RevealOutputChannelOn,
  ShowMessageNotification,
  State,
  type StaticFeature,
} from "vscode-languageclient/node";
import type { Interpreter } from "./interpreter";
import { CannotStart, findServer } from "./launch";
import { complain, reason } from "./messages";
import { CHECK_WORKSPACE } from "./workspace";

export type Phase = "starting" | "running" | "stopped";

const PHASES: Partial<Record<State, Phase>> = {
  [State.Starting]: "starting",
  [State.Running]: "running",
};
// Other schemes hold old versions and previews, whose findings would only repeat the file's.
export const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({
  scheme,
  language: "python",
}));
const STOP_MS = 5_000;
const ADJUSTMENTS: StaticFeature = {
  // The client pulls only for tabs, so a file that is open without one would lose its findings.
  fillClientCapabilities: ({ textDocument }) => delete textDocument?.diagnostic,
  // The extension registers this command itself, so that it also works before a server runs.
  preInitialize: ({ executeCommandProvider: provider }) => {
    if (provider) {
      provider.commands = provider.commands.filter((name) => name !== CHECK_WORKSPACE);
    }
  },
  initialize: () => {},
  getState: () => ({ kind: "static" }),
  clear: () => {},
};

export class Server {
  phase: Phase = "starting";
  private client: LanguageClient | undefined;
  private queue = Promise.resolve();
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangePhase = this.changed.event;

  constructor(
    private readonly home: string,
    private readonly interpreter: Interpreter,
    private readonly log: vscode.LogOutputChannel,
    private readonly middleware: Middleware,
  ) {}

  restart(): Promise<void> {
    return this.inTurn(async () => {
      await this.end();
      await this.begin();
    });
  }

  stop(): Promise<void> {
    return this.inTurn(() => this.end());
  }

  /** A running server takes new settings as it is. One that could not start gets another try. */
  reconfigure(): Promise<void> {
    return this.inTurn(async () => {
      if (this.phase === "stopped") {
        await this.end();
        await this.begin();
      } else {
        const settings = { torchleaf: this.settings() };
        await this.client?.sendNotification(DidChangeConfigurationNotification.type, { settings });
      }
    });
  }

  /** Waits for a start that is under way. */
  async running(): Promise<LanguageClient> {
    await this.queue;
    if (!this.client || this.phase === "stopped") {
      throw new Error("the server is not running, so this command cannot be answered.");
    }
    return this.client;
  }

  /** Changes come in bursts, and two starts at once would leave a server behind. */
  private inTurn(work: () => Promise<void>): Promise<void> {
    this.queue = this.queue.then(work).catch((error) => this.log.error(reason(error)));
    return this.queue;
  }

  private async begin(): Promise<void> {
    this.enter("starting");
    try {
      const program = await findServer(this.home, this.interpreter.choice?.python, this.log);
      this.log.info(`Starting ${[program.command, ...(program.args ?? [])].join(" ")}`);
      const client = new LanguageClient("torchleaf", "torchleaf", program, this.options());
      client.registerFeature(ADJUSTMENTS);
      this.client = client;
      client.onNotification(ShowMessageNotification.type, ({ message }) => void complain(message));
      client.onDidChangeState(({ newState }) => {
        if (client === this.client) {
          this.enter(PHASES[newState] ?? "stopped");
        }
      });
      await client.start();
    } catch (error) {
      this.enter("stopped");
      this.log.error(reason(error));
      // The language client shows its own failures.
      if (error instanceof CannotStart) {
        void complain(error.message);
      }
    }
  }

  private async end(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose(STOP_MS).catch((error) => this.log.warn(reason(error)));
  }

  private options(): LanguageClientOptions {
    // The default error handler restarts a crashed server, unless that is its fifth in 3 minutes.
    return {
      documentSelector: DOCUMENTS,
      outputChannel: this.log,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      initializationOptions: { trusted: vscode.workspace.isTrusted },
      middleware: {
        ...this.middleware,
        workspace: {
          configuration: ({ items }) => items.map(() => this.settings()),
          // It would send the raw section, without the interpreter. `reconfigure` does this job.
          didChangeConfiguration: async () => {},
        },
      },
    };
  }

  private settings(): object {
    const section = vscode.workspace.getConfiguration().get<object>("torchleaf");
    return { ...section, python: this.interpreter.choice?.python };
  }

  private enter(phase: Phase): void {
    this.phase = phase;
    this.changed.fire();
  }
}
