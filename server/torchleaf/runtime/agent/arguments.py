"""Makes up the command-line arguments that a script requires, and that the user has not given."""

from __future__ import annotations

import argparse
from typing import Any

from .stand_ins import StandIn

_MISSING = object()


def stand_in_for_required(varied: bool) -> list[str]:
    """Gives a list, to which a note is added for each value that is made up."""
    notes: list[str] = []
    parse: Any = argparse.ArgumentParser.parse_known_args

    def parse_leniently(parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        required = [
            action
            for action in parser._actions
            if action.required and (action.nargs in (None, "+") or action.option_strings)
        ]
        counts = [action.nargs for action in required]
        for action in required:
            action.required, action.default = False, _MISSING
            if not action.option_strings:
                action.nargs = "*" if action.nargs else "?"
        space, rest = parse(parser, *args, **kwargs)
        for action, count in zip(required, counts):
            action.required, action.nargs = True, count
            if getattr(space, action.dest, None) is _MISSING:
                value = _value(action, varied)
                name = (action.option_strings or [action.dest])[-1]
                notes.append(f"the required argument `{name}` is not given, so it is {value!r}")
                many = count if isinstance(count, int) else 1
                setattr(space, action.dest, value if count in (None, 0) else [value] * many)
        return space, rest

    argparse.ArgumentParser.parse_known_args = parse_leniently  # type: ignore[method-assign, assignment]
    return notes


def _value(action: argparse.Action, varied: bool) -> object:
    if action.choices:
        return list(action.choices)[-1 if varied else 0]
    if action.nargs == 0:
        return not varied
    if action.type is int:
        return 0 if "gpu" in action.dest or "device" in action.dest else StandIn.size
    if action.type is float:
        return 0.1
    return StandIn.gpu if "device" in action.dest else "stand-in"
