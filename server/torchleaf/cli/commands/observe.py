"""`torchleaf observe`."""

from __future__ import annotations

import json
import math
import os
import sys
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing

from torchleaf.cli.console import Console
from torchleaf.cli.errors import FileError, Refusal
from torchleaf.cli.formats import full
from torchleaf.cli.formats.json import as_json as finding_as_json
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.cli.styles import painted
from torchleaf.project.disk import is_inside
from torchleaf.project.settings import SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.runtime.errors import Cancelled
from torchleaf.runtime.observe.result import Observation, observe
from torchleaf.runtime.observe.running import PATIENCE, Request, Watch
from torchleaf.runtime.probe.result import BACKENDS
from torchleaf.runtime.script import MOST_GPUS, check_script
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source
from torchleaf.views.params.text import as_lines


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    options = _parse(parser, arguments)
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words:
        parser.error("name the script or notebook to observe")
    path, *args = words
    check_script(path)
    settings = SettingsLoader(all_rules()).for_file(path)
    with closing(Workspace(options.python)) as workspace:
        python = workspace.environment(path, settings.python).interpreter
        if python is None:
            raise Refusal("the environment has no Python interpreter; choose one with --python")

        def read(file: str) -> Source:
            return workspace.source(os.path.relpath(file) if is_inside(file, os.getcwd()) else file)

        request = Request(
            python, path, args, options.steps, options.backend, options.timeout, options.gpus
        )
        try:
            script = workspace.source(path)
            seen = observe(request, script, read, settings, Watch())
        except SourceError as error:
            raise FileError(path, error) from error
        except Cancelled:
            raise KeyboardInterrupt from None
    console = Console(sys.stdout)
    if options.output_format == "json":
        findings = [finding_as_json(finding) for finding in seen.findings]
        console.print(json.dumps({**seen.as_json(), "findings": findings}, indent=2))
    else:
        _write(seen, script, console)
    return int(seen.status == "raised" or any(one.severity != "hint" for one in seen.findings))


def _parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    parser.usage = "%(prog)s [OPTION ...] SCRIPT [ARG ...]"
    parser.epilog = (
        "This runs your whole script with your permissions, so the files that it saves are really "
        "saved. Options go before SCRIPT. A script with no optimizer is stopped after --steps "
        f"backward passes, and one whose optimizer never steps after {PATIENCE} times as many. "
        "The script's own output goes to standard error."
    )
    add = parser.add_argument
    add("--steps", type=_steps, default=3, metavar="N", help="optimizer steps to run (default: 3)")
    add(
        "--backend",
        choices=("auto", *BACKENDS),
        default="auto",
        help="where the script runs (default: a real GPU, or else simulated ones)",
    )
    add(
        "--gpus",
        type=int,
        choices=range(1, MOST_GPUS + 1),
        metavar="N",
        help="the number of simulated GPUs (default: one, or as many as the script names)",
    )
    add("--timeout", type=_seconds, metavar="SECONDS", help="time limit (default: none)")
    add_output_format(parser, ("text", "json"))
    add_python(parser)
    # As one argument, since argparse would take a `--` from after a separate SCRIPT.
    add("words", nargs=REMAINDER, metavar="SCRIPT [ARG ...]", help="your script, and its arguments")
    return parser.parse_args(arguments)


def _steps(text: str) -> int:
    if not (text.isdecimal() and int(text[:20]) > 0):
        raise ArgumentTypeError(f"`{text}` is not a positive whole number")
    return int(text[:20])


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"`{text}` is not a positive number")


def _write(seen: Observation, script: Source, console: Console) -> None:
    if seen.tables:
        console.print(*(painted(console, line.parts) for line in as_lines(seen.tables, script)), "")
    full.write(seen.findings, console)
    if seen.error and seen.error != seen.summary:
        console.print(*map(console.plain, seen.error.splitlines()), "")
    console.print(*map(console.plain, seen.notes))
    console.print(console.paint(console.plain(seen.verdict), "strong"))
