"""Makes a draft run to its end under torch, and records the facts after each binding.

Each line must be a whole statement, or the head of a block. The simulated GPUs must be installed.
"""

from __future__ import annotations

import ast
import random
import sys
import traceback
import warnings
from collections import defaultdict
from functools import cache
from types import CodeType
from typing import Any

import torch
from torch.utils._device import DeviceContext

from tests.oracle_checks.open_programs import QUIRKS, TYPICAL

_FILENAME = "<generated>"
_MOST_REPAIRS = 12


def _looks(target: ast.AST, indent: int) -> list[str]:
    """Calls that show the recorder what a target now holds."""
    if isinstance(target, ast.Tuple | ast.List):
        return [look for part in target.elts for look in _looks(part, indent)]
    if not isinstance(target, ast.arg | ast.Name | ast.Attribute | ast.Subscript):
        return []
    text = ast.unparse(target)
    if isinstance(target, ast.Attribute | ast.Subscript):
        # Writing into a tensor binds nothing.
        text = f"None if isinstance({ast.unparse(target.value)}, __tensor__) else {text}"
    return [f"__see__(__line__, {indent + target.col_offset}, {text})"]


@cache
def _watched(line: str, guarded: bool) -> str:
    """The line with its looks. If it is guarded, an error is noted and passed over."""
    text = line.lstrip()
    indent = len(line) - len(text)
    if text.startswith(("for ", "def ")):
        head: Any = ast.parse(text + " pass").body[0]
        targets = [head.target] if isinstance(head, ast.For) else head.args.args
        looks = [look for target in targets for look in _looks(target, indent)]
        return f"{line}\n{' ' * indent}    {'; '.join(looks)}"
    if text.endswith(":") or text.startswith(("@", "raise", "global", "nonlocal")):
        return line
    parts = ["__ran__.add(__line__)"] + ["__no_device_block__()"] * ("set_default_device" in text)
    for node in ast.parse(text).body:
        for clause in [one for one in ast.walk(node) if isinstance(one, ast.comprehension)]:
            clause.ifs[:0] = [ast.Name(look) for look in _looks(clause.target, indent)]
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
        parts += [ast.unparse(node), *(look for one in targets for look in _looks(one, indent))]
    start, body = " " * indent, "; ".join(parts)
    # A line whose error the program catches has not run without raising.
    is_passed_over = guarded and not text.startswith("return")
    handler = "__failed__()" if is_passed_over else "__raised__.add(__line__); raise"
    return f"{start}try: {body}\n{start}except Exception: {handler}"


def _instrument(lines: list[str]) -> tuple[CodeType, list[int]]:
    """The code to run, and for each of its lines the number of the line that it came from."""
    parts, origins, try_indent = [], [0], None
    for number, line in enumerate(lines, 1):
        indent = len(line) - len(line.lstrip())
        if try_indent is None or indent <= try_indent:
            try_indent = indent if line.strip() == "try:" else None
        parts.append(_watched(line, try_indent is None).replace("__line__", str(number)))
        origins += [number] * (parts[-1].count("\n") + 1)
    return compile("\n".join(parts), _FILENAME, "exec"), origins


def _no_device_block() -> None:
    """Inside `with torch.device(...)`, setting the default corrupts torch's stack of modes."""
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    for mode in torch.overrides._get_current_function_mode_stack():
        if isinstance(mode, DeviceContext) and mode is not default:
            raise RuntimeError("the default device is set inside a device block")


class _Recorder:
    def __init__(self, origins: list[int], spare: set[int]) -> None:
        self.origins = origins
        self.spare = spare
        self.blamed: set[int] = set()
        self.error: str | None = None
        self.ran: set[int] = set()
        self.raised: set[int] = set()
        self.seen: dict[tuple[int, int], set[tuple[object, ...]]] = defaultdict(set)

    def see(self, line: int, column: int, value: object) -> bool:
        if isinstance(value, torch.Tensor):
            device = str(value.device).removesuffix(":0")
            dtype = str(value.dtype).removeprefix("torch.")
            facts = value.is_leaf, value.requires_grad, device, dtype
            self.seen[line, column].add(facts)
        return True

    def blame(self) -> bool:
        """Notes the innermost line of the traceback that has a spare."""
        _, error, trace = sys.exc_info()
        self.error = self.error or f"{type(error).__name__}: {error}"
        frames = traceback.walk_tb(trace)
        lines = [self.origins[n] for frame, n in frames if frame.f_code.co_filename == _FILENAME]
        if isinstance(error, NameError) and self.blamed:
            return False  # It only follows from an earlier failure.
        found = [line for line in lines if line in self.spare][-1:]
        self.blamed.update(found)
        return bool(found)

    def failed(self) -> None:
        if not self.blame():
            raise

    def run(self, code: CodeType, arguments: list[str]) -> None:
        sys.argv = [_FILENAME, *arguments]
        random.seed(len(arguments))
        torch.default_generator.manual_seed(0)
        names = {
            "__name__": "__main__",
            "__see__": self.see,
            "__ran__": self.ran,
            "__raised__": self.raised,
            "__failed__": self.failed,
            "__tensor__": torch.Tensor,
            "__no_device_block__": _no_device_block,
        }
        try:
            exec(code, names)
        except Exception:
            self.blame()
        torch.set_grad_enabled(True)
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.cuda.set_device(0)


def record(draft: list[list[str]], command_lines: list[list[str]]) -> dict[str, Any]:
    """The program that the draft became, its error if it still has one, and what was seen."""
    warnings.simplefilter("ignore")
    for repairs_left in reversed(range(_MOST_REPAIRS)):
        lines = [forms[0] for forms in draft]
        code, origins = _instrument(lines)
        spare = {line for line, forms in enumerate(draft, 1) if forms[1:] and repairs_left}
        recorder = _Recorder(origins, spare)
        for arguments in command_lines:
            recorder.run(code, arguments)
            if recorder.blamed and repairs_left > _MOST_REPAIRS - 3:
                break  # The first command line finds most failures, and more cheaply.
        if not recorder.blamed:
            break
        draft = [forms[line in recorder.blamed :] for line, forms in enumerate(draft, 1)]
    seen = [[*place, sorted(facts)] for place, facts in recorder.seen.items()]
    text = "\n".join(lines) + "\n"
    ran = sorted(recorder.ran - recorder.raised)
    return {"text": text, "error": recorder.error, "seen": seen, "ran": ran}


def record_open(draft: list[list[str]]) -> dict[str, dict[str, Any]]:
    """The draft is repaired for the typical hidden half. With another, it may raise."""
    typical = record(draft, [[]])
    repaired = [[line] for line in typical["text"].splitlines()]
    return {TYPICAL: typical} | {quirk: record(repaired, [[quirk]]) for quirk in QUIRKS}
