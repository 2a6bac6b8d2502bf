"""Picks the command, and sees to it that no run ends in a traceback."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from torchleaf import __version__
from torchleaf.cli.console import Console
from torchleaf.cli.errors import Refusal, Trouble, trouble_of
from torchleaf.lsp.collector import take_over

# Each is a module in `commands`, imported only when it is run.
COMMANDS = {
    "check": "Report findings in files, folders and notebooks, and fix them",
    "explain": "Say whether a tensor is a leaf, and why",
    "params": "Say which parameters will learn and why the others will not, without a run",
    "observe": "Run a script for a few steps, and report on every parameter",
    "probe": "Run the few lines behind a tensor, and report what torch says",
    "run": "Run a script on two simulated GPUs",
    "graph": "Draw the autograd graph through a tensor, without running anything",
    "rule": "List the rules, or print one rule's page",
    "server": "Start the language server on standard input and output",
}
# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, as by `2>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        return _contained(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return _PIPE_CLOSED


def _contained(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except SystemExit as stop:  # argparse, after `--help` or `--version`.
        Console(sys.stdout).write("")
        return stop.code if isinstance(stop.code, int) else 0
    except BrokenPipeError:
        raise
    except OSError as error:
        _abandon_output()  # It may be a full disk.
        Trouble(error.filename and str(error.filename), error.strerror or str(error)).say()
    except Exception as error:
        trouble_of(error).say()
    return 2


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else None
    if name not in COMMANDS:
        return _without_command(arguments)
    take_over()  # Importing makes many objects and no garbage.
    command = import_module(f"torchleaf.cli.commands.{name}")
    take_over()
    parser = _Parser(f"torchleaf {name}", description=f"{COMMANDS[name]}.", allow_abbrev=False)
    status: int = command.run(parser, arguments[1:])
    take_over()  # Or Python would spend seconds on freeing what is left, as it ends.
    return status


def _without_command(arguments: list[str]) -> int:
    parser = _Parser(
        "torchleaf",
        usage="torchleaf COMMAND [OPTION ...]",
        description="Tells PyTorch users why a gradient will be missing, and fixes it.\n\n"
        "commands:\n" + "\n".join(f"  {name:<9}{text}" for name, text in COMMANDS.items()),
        epilog="`torchleaf COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"torchleaf {__version__}")
    if arguments and not arguments[0].startswith("-"):
        from torchleaf.project.settings import describe_unknown

        if os.path.exists(arguments[0]):
            raise Refusal(f"a command comes first; did you mean `torchleaf check {arguments[0]}`?")
        raise Refusal(describe_unknown("command", arguments[0], COMMANDS))
    parser.parse_args(arguments)
    parser.print_help(sys.stderr)
    return 2


def _abandon_output() -> None:
    """Python flushes the streams again as it ends, and would print what goes wrong."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
