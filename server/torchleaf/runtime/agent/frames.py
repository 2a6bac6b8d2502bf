"""Keeps the agent's frames out of the tracebacks and warnings that the user reads."""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from types import FrameType, TracebackType
from typing import Any

_FOLDER = os.path.dirname(__file__) + os.sep


def _is_ours(frame: FrameType) -> bool:
    # The `-c` program that starts the agent is the outermost frame.
    filename = frame.f_code.co_filename
    return filename.startswith(_FOLDER) or (filename == "<string>" and frame.f_back is None)


def _is_detour(frame: FrameType) -> bool:
    """Whether this is torch on its way into or out of one of the simulation's modes."""
    module = frame.f_globals.get("__name__")
    return module in ("torch.overrides", "torch._ops")


def user_traceback(traceback: TracebackType | None) -> TracebackType | None:
    """The traceback as it would be without the agent."""
    kept: list[TracebackType] = []
    while traceback is not None:
        frame = traceback.tb_frame
        if frame.f_code.co_name == "handle_torch_function":
            del kept[-1:]  # The mode calls that function again.
        elif not (_is_ours(frame) or _is_detour(frame)):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def clean(error: BaseException | None, seen: set[int]) -> None:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = user_traceback(error.__traceback__)
        clean(error.__cause__, seen)
        clean(error.__context__, seen)


def hide_from_tracebacks() -> None:
    report, report_in_thread = sys.excepthook, threading.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        clean(error, set())
        report(kind, error, error.__traceback__)

    def thread_excepthook(args: threading.ExceptHookArgs) -> None:
        clean(args.exc_value, set())
        cleaned = (args.exc_type, args.exc_value, user_traceback(args.exc_traceback), args.thread)
        report_in_thread(threading.ExceptHookArgs(cleaned))

    sys.excepthook, threading.excepthook = excepthook, thread_excepthook


def hide_from_warnings() -> None:
    """Torch blames its C++ warnings on the nearest frame, a mode's. Pass them to the caller's."""
    show = warnings.showwarning

    def showwarning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: Any = None,
        line: str | None = None,
    ) -> None:
        caller = _caller() if filename.startswith(_FOLDER) else None
        if caller is None:
            show(message, category, filename, lineno, file, line)
            return
        warnings.warn_explicit(
            message,
            category,
            caller.f_code.co_filename,
            caller.f_lineno,
            caller.f_globals.get("__name__", "<unknown>"),
            caller.f_globals.setdefault("__warningregistry__", {}),
        )

    warnings.showwarning = showwarning
    # "Once for each place" must count the callers' places, not the mode's.
    warnings.filterwarnings("always", module=re.escape(f"{__package__}."), append=True)


def _caller() -> FrameType | None:
    """The frame that called into the innermost mode."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not _is_ours(frame):
        frame = frame.f_back
    while frame is not None and (_is_ours(frame) or _is_detour(frame)):
        frame = frame.f_back
    return frame
