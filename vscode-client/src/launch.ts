/** Finds the command that starts the server. */

import { execFile } from "node:child_process";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Executable } from "vscode-languageclient/node";
import { reason } from "./messages";
import { expand, locate, mayStart } from "./programs";

// No PYTHONPATH, working folder, site-packages or .pth file: only the bundle is imported.
const ISOLATED = ["-I", "-S"];
const PATIENCE_MS = 30_000;
const MINOR_VERSIONS = [15, 14, 13, 12, 11, 10];
const PYTHON_NAMES = ["python3", "python", "py", ...MINOR_VERSIONS.map((n) => `python3.${n}`)];

/** Its message tells the user what to do, and in which setting. */
export class CannotStart extends Error {}

export async function findServer(
  home: string,
  projectPython: string | undefined,
  log: vscode.LogOutputChannel,
): Promise<Executable> {
  const folder = vscode.workspace.workspaceFolders?.[0];
  // Shims such as pyenv's let a file in the working folder choose the program.
  const cwd =
    vscode.workspace.isTrusted && folder?.uri.scheme === "file" ? folder.uri.fsPath : home;
  const installed = vscode.workspace.getConfiguration("torchleaf").get("serverPath", "");
  if (installed && vscode.workspace.isTrusted) {
    return installedServer(expand(installed, folder), cwd);
  }
  const launcher = [...ISOLATED, path.join(home, "launch.py")];
  // Any Python can run the server, so a project on an old one is still analysed.
  const names = projectPython ? [projectPython, ...PYTHON_NAMES] : PYTHON_NAMES;
  for (const python of new Set(names.flatMap(locate).filter(mayStart))) {
    try {
      const command: string = JSON.parse(await output(python, [...launcher, "inspect"], cwd));
      return { command, args: [...launcher, "server"], options: { cwd } };
    } catch (error) {
      log.warn(`${python} cannot run the server: ${reason(error)}`);
    }
  }
  throw new CannotStart(
    "torchleaf found no Python that can run it. Install Python 3.10 or later, " +
      "or put the path of one in the setting torchleaf.python.",
  );
}

async function installedServer(program: string, cwd: string): Promise<Executable> {
  const command = locate(program)[0] ?? program;
  try {
    if (!(await output(command, ["--version"], cwd)).startsWith("torchleaf ")) {
      throw new Error("it is another program");
    }
  } catch (error) {
    throw new CannotStart(
      `torchleaf cannot start ${program}: ${reason(error)}. ` +
        "Correct the setting torchleaf.serverPath, or clear it to use the bundled server.",
    );
  }
  return { command, args: ["server"], options: { cwd } };
}

function output(program: string, args: string[], cwd?: string): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, args, { cwd, timeout: PATIENCE_MS }, (error, stdout, stderr) => {
      if (error) {
        const why = error.code === "ENOENT" ? "there is no such program" : stderr.trim();
        reject(new Error(why || error.message.trim()));
      } else {
        resolve(stdout);
      }
    });
  });
}
