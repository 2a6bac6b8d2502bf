"""`torchleaf probe`."""

from __future__ import annotations

import json
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing

from torchleaf.cli.console import Console
from torchleaf.cli.errors import Refusal
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.cli.positions import Address, parse_address
from torchleaf.cli.single import observed
from torchleaf.project.environments.choice import Environment
from torchleaf.project.settings import SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.runtime.probe.attempts import LARGEST_LIMIT, Options
from torchleaf.runtime.probe.result import BACKENDS, Result
from torchleaf.runtime.probe.slicing.slicer import Slice, installed_in, make_slice
from torchleaf.runtime.probe.slicing.substitutes import parse_input
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner, parse_launcher


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    # A `--` that comes first only protects a path that starts with a dash.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if not any(":" in word for word in arguments[:end]):
        end = len(arguments)
    options = _parse(parser, arguments[:end])
    place = parse_address(options.place)
    if place.line is None:
        parser.error(f"name a line too, as in {place.path}:12")
    settings = SettingsLoader(all_rules()).for_file(place.path)
    with closing(Workspace(options.python)) as workspace:
        environment = workspace.environment(place.path, settings.python)
    if options.show_slice:
        result = Result.unrun(_slice(place, options, environment))
    else:
        launcher = () if options.launcher is None else parse_launcher(options.launcher)
        with closing(Runner(environment.interpreter, launcher)) as runner:
            runner.warm_up()
            piece = _slice(place, options, environment)
            if (log := Console(sys.stderr)).is_terminal:
                log.print(f"Running the slice for `{log.plain(piece.name)}`; Ctrl-C stops it.")
            memory, args = math.ceil(options.memory), tuple(arguments[end + 1 :])
            limits = Options(options.backend, options.timeout, memory, args)
            result = probe(piece, runner, limits)
    console = Console(sys.stdout)
    if options.output_format == "json":
        console.print(json.dumps(result.as_json(), indent=2))
    elif options.show_slice and result.slice.script:
        console.write_bytes(result.slice.script.encode(errors="backslashreplace"))
    else:
        console.print(*_as_text(result, console))
    return 0


def _parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    parser.epilog = (
        "Arguments for your script follow a `--`, as in train.py:12 -- --width 8. "
        "This runs your code with your permissions. It refuses writes, child processes and "
        "connections, but is no sandbox against hostile code."
    )
    add = parser.add_argument
    add("place", metavar="PATH[:cellN]:LINE[:COLUMN]", help="where the tensor is in your code")
    add("--show-slice", action="store_true", help="print those lines as a script; run nothing")
    add(
        "--backend",
        choices=("auto", *BACKENDS),
        default="auto",
        help="where the lines run (default: a real GPU, or else simulated ones)",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE:DTYPE",
        help="the shape and dtype of an input that the probe has to make up, as in "
        "x=2,3,32,32:float32; may be repeated",
    )
    add("--launcher", metavar="PREFIX", help="run elsewhere, as with 'ssh gpu-box python'")
    for flag, unit, default, what in (
        ("--timeout", "SECONDS", Options.seconds, "time limit for each run"),
        ("--memory", "MB", Options.memory, "memory limit, on top of what torch itself takes"),
    ):
        add(flag, type=_limit, default=default, metavar=unit, help=f"{what} (default: {default})")
    add_output_format(parser, ("text", "json"))
    add_python(parser)
    return parser.parse_args(arguments)


def _limit(text: str) -> float:
    try:
        if 0 < float(text) < LARGEST_LIMIT:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"`{text}` is not a positive number")


def _slice(place: Address, options: Namespace, environment: Environment) -> Slice:
    inputs = dict(map(parse_input, options.input))
    with observed(place.path, options.python) as report:
        target = target_at(report, place.offset(report.source), whole_line=place.column is None)
        if target is None:
            raise Refusal(f"there is no tensor at {options.place}")
        return make_slice(report, target, installed_in(environment), inputs)


def _as_text(result: Result, console: Console) -> list[str]:
    lines = [*(result.error or "").splitlines()[1:], *result.remarks]
    if result.tensor is not None:
        details = [str(result.tensor[key]) for key in ("dtype", "shape") if result.tensor[key]]
        lines += [", ".join(details)] if details else []
    if result.contradiction:
        lines.append(result.contradiction)
    if result.substitutions:
        lines += ["Substitutions:", *(f"  {substitution}" for substitution in result.substitutions)]
    summary = console.paint(console.plain(result.summary), "strong")
    return [summary, *(f"  {console.plain(line)}" for line in lines)]
