"""`torchleaf run`."""

from argparse import REMAINDER, ArgumentParser
from contextlib import closing

from torchleaf.cli.errors import Refusal
from torchleaf.cli.options import add_python
from torchleaf.project.settings import SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.runtime.script import MOST_GPUS, run_script


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    parser.usage = "%(prog)s [--python PATH] [--gpus N] SCRIPT [ARG ...]"
    add_python(parser)
    parser.add_argument(
        "--gpus", type=int, default=2, metavar="N", help="the number of simulated GPUs (default: 2)"
    )
    # As one argument, since argparse would take a `--` from after a separate SCRIPT.
    parser.add_argument(
        "words",
        nargs=REMAINDER,
        metavar="SCRIPT [ARG ...]",
        help="your script, and its own arguments",
    )
    options = parser.parse_args(arguments)
    if not 1 <= options.gpus <= MOST_GPUS:
        parser.error(f"--gpus must be from 1 to {MOST_GPUS}")
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words:
        parser.error("name the script to run")
    script, *script_arguments = words
    settings = SettingsLoader(all_rules()).for_file(script)
    with closing(Workspace(options.python)) as workspace:
        interpreter = workspace.environment(script, settings.python).interpreter
    if interpreter is None:
        raise Refusal("the environment has no Python interpreter; choose one with --python")
    return run_script(interpreter, script, script_arguments, options.gpus)
