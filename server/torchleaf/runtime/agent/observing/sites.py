"""Places in the user's own code, as opposed to that of Python and of installed packages."""

from __future__ import annotations

import os
import sys
from functools import cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

_AGENT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}
# What lies between the user's call of a function or a layer, and our seeing it.
_DETOURS = {"torch.overrides", "torch._jit_internal", "torch._tensor", "torch.functional"}
_DETOURS |= {"torch.nn.functional", "torch.nn.modules.module"}


class Site(NamedTuple):
    file: str
    line: int
    end_line: int | None = None
    column: int | None = None
    """In UTF-8 bytes. Python knows columns since 3.11."""
    end_column: int | None = None


# The code is kept so that its id stays its own.
_sites: dict[tuple[int, int], tuple[Site, CodeType]] = {}


@cache
def is_users(file: str) -> bool:
    is_foreign = file.startswith((_AGENT, _STANDARD, "<")) or _INSTALLED & set(file.split(os.sep))
    return bool(file) and not is_foreign


def site_of(frame: FrameType, offset: int) -> Site:
    code = frame.f_code
    found = _sites.get((id(code), offset))
    if found is None:
        positions: Any = getattr(code, "co_positions", tuple)()
        line, *rest = next(islice(positions, offset // 2, None), (frame.f_lineno,))
        site = Site(code.co_filename, line or frame.f_lineno, *rest)
        found = _sites[id(code), offset] = site, code
    return found[0]


def start_of(code: CodeType) -> Site:
    return Site(code.co_filename, code.co_firstlineno)


def caller() -> tuple[Site | None, bool]:
    """The user's innermost call, and whether it is this very operation and no larger one."""
    frame: FrameType | None = sys._getframe(1)
    is_direct = True
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(file):
            return site_of(frame, frame.f_lasti), is_direct
        if is_direct and not file.startswith(_AGENT):
            is_direct = frame.f_globals.get("__name__") in _DETOURS
        frame = frame.f_back
    return None, False


def is_inside(module: str) -> bool:
    """Whether the user's innermost call is into this module."""
    frame: Any = sys._getframe(1)
    while frame.f_back is not None and not is_users(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__") == module)


def here() -> Site | None:
    return caller()[0]


def frames() -> list[FrameType]:
    """The whole stack, innermost first."""
    found = [sys._getframe(1)]
    while found[-1].f_back is not None:
        found.append(found[-1].f_back)
    return found
