"""Reads the argument of a probe command, with the editor's `probe` settings as its defaults."""

from __future__ import annotations

import os
import re
import shlex
from typing import Any, NamedTuple

from lsprotocol import types

from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.attempts import LARGEST_LIMIT, Options
from torchleaf.runtime.probe.result import BACKENDS
from torchleaf.runtime.probe.slicing.substitutes import Input, parse_input
from torchleaf.runtime.runner import parse_launcher

_EDITOR_TERMS = {
    r"(?<!\S)`?--python\b`?": "the setting `torchleaf.python`",
    r"(?<!\S)`?--input\b`?": "the setting `torchleaf.probe.inputs`",
    r"(?<!\S)`?--launcher\b`?": "the setting `torchleaf.probe.launcher`",
    r"`--backend (\w+)`": r"The backend `\1`",
    r"[Tt]he backend `\w+`(?= runs| needs|\.)": r"\g<0> (the setting `torchleaf.probe.backend`)",
    r"(?<=arguments) after `--`": " to the command, or in the setting `torchleaf.probe.args`",
    r"(?:raise|ran past) the time limit(?: of \S+ s)?": (
        r"\g<0> (the setting `torchleaf.probe.timeout`)"
    ),
    r"the limit is \d+ MB": r"\g<0> (the setting `torchleaf.probe.memory`)",
    r"`torchleaf observe` runs": "The command `observe` runs",
}


class Request(NamedTuple):
    uri: str
    position: types.Position
    show_slice: bool
    fix: str | None
    inputs: dict[str, Input]
    launcher: tuple[str, ...]
    options: Options


def read_request(arguments: Any, settings: object) -> Request:
    """Raises ProbeError."""
    match arguments:
        case [
            {"uri": str(uri), "position": {"line": int(line), "character": int(column)}} as given
        ]:
            if not (0 <= line < 2**31 and 0 <= column < 2**31):
                raise ProbeError("the position is out of range")
        case _:
            raise ProbeError('the one argument must be {"uri", "position"}')
    merged = {**(settings if isinstance(settings, dict) else {}), **given}
    values = {key: value for key, value in merged.items() if value not in (None, "")}
    backend = backend_in(values)
    launcher = _typed(values, "launcher", str, None)
    seconds, memory = (
        limit_in(values, "timeout", Options.seconds),
        limit_in(values, "memory", Options.memory),
    )
    return Request(
        uri,
        types.Position(line, column),
        _typed(values, "showSlice", bool, False),
        _typed(values, "fix", str, None),
        _inputs(_typed(values, "inputs", list, []), are_settings="inputs" not in given),
        tuple(parse_launcher(launcher)) if launcher else (),
        Options(backend, seconds, int(memory), tuple(args_in(values))),
    )


def in_editor_terms(text: str) -> str:
    """With the editor's settings in place of the command line's options."""
    for pattern, words in _EDITOR_TERMS.items():
        text = re.sub(pattern, words, text)
    return text


def blaming(error: ProbeError, python: str | None) -> ProbeError:
    """Adds where to choose another interpreter, if the error is about this one."""
    if python is None or python not in str(error) or "--python" in str(error):
        return error
    return ProbeError(f"{str(error).rstrip('.')}; choose another Python with --python")


def args_in(values: dict[str, Any]) -> list[str]:
    args = values.get("args", [])
    if isinstance(args, str):
        try:
            return shlex.split(args.replace("\\", "\\\\") if os.name == "nt" else args)
        except ValueError as error:
            raise ProbeError(f"cannot read the arguments: {str(error).lower()}") from None
    # A number is an easy slip in a settings file.
    if not isinstance(args, list) or not all(type(word) in (str, int, float) for word in args):
        raise ProbeError("'args' must be a list of strings, or a command line")
    return [str(word) for word in args]


def _inputs(written: list[object], are_settings: bool) -> dict[str, Input]:
    """The settings serve every file, so an entry there need not apply to this one."""
    try:
        inputs = [parse_input(str(text)) for text in written]
    except ProbeError as error:
        raise ProbeError(f"{error}; correct --input" if are_settings else str(error)) from None
    return {name: given._replace(is_optional=are_settings) for name, given in inputs}


def backend_in(values: dict[str, Any]) -> str:
    backend: str = _typed(values, "backend", str, "auto")
    if backend != "auto" and backend not in BACKENDS:
        raise ProbeError(f"'backend' must be auto or one of {', '.join(BACKENDS)}")
    return backend


def _typed(values: dict[str, Any], key: str, kind: type, default: object) -> Any:
    if key in values and not isinstance(values[key], kind):
        raise ProbeError(f"'{key}' must be of type {kind.__name__}")
    return values.get(key, default)


def limit_in(values: dict[str, Any], key: str, default: float) -> float:
    value = values.get(key, default)
    if not isinstance(value, int | float) or not 0 < value < LARGEST_LIMIT:
        raise ProbeError(f"'{key}' must be a positive number")
    return value
