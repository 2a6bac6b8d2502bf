"""Rewrites text that does not parse into text that does, with all that is kept in its place.

Each logical line is judged alone and blocks are read from the indentation, so the work is linear
in the length of the text, however many lines are broken.
"""

from __future__ import annotations

from torchleaf.source import names
from torchleaf.source.lexing import code_only
from torchleaf.source.limits import utf8_length
from torchleaf.source.logical import Line, logical_lines
from torchleaf.source.magics import Dialect
from torchleaf.source.skipped import UNKNOWN, Skipped

# Headers that keep a broken header's body conditional, and know nothing else. There is none for
# `with`: what its body does depends on it, as under `no_grad`, so the body is skipped too.
_STAND_INS = {
    "if": f"if {UNKNOWN}:",
    "elif": f"elif {UNKNOWN}:",
    "else": "else:",
    "for": f"while {UNKNOWN}:",
    "while": f"while {UNKNOWN}:",
    "try": "try:",
    "except": "except:",
    "finally": "finally:",
    "case": f"case _ if {UNKNOWN}:",
    "class": f"class {UNKNOWN}({UNKNOWN}):",
    "def": f"def {UNKNOWN}({{}}):",
}
# The headers that each clause may follow. An `else` is known by what it belongs to.
_FOLLOWS = {
    "elif": ("if", "elif"),
    "else": ("if", "elif", "for", "while", "except"),
    "except": ("try", "except"),
    "finally": ("try", "except", "except else"),
}


class _Block:
    def __init__(self, indent: tuple[int, int], of_cases: bool = False) -> None:
        self.indent = indent
        self.indentation = " " * indent[1]
        """What its lines are indented by in the new text."""
        self.of_cases = of_cases
        self.previous = ""
        """The keyword of its last statement or clause."""
        self.decorators: list[Line] = []
        """Those that still wait for a definition."""
        self.open_try: tuple[Line, bool] | None = None
        """A `try` that still waits for a handler, and whether it has a block."""
        self.starred = False
        """Whether the handlers so far are `except*`."""


def repair(text: str, dialect: Dialect, lines_before: int = 0) -> tuple[str, list[Skipped]]:
    """The new text, and what was left out of it, numbered as if `lines_before` came first."""
    repairer = _Repairer(text, logical_lines(text, dialect), lines_before)
    if dialect.kind != "python":
        repairer.dedent(is_cell=dialect.kind == "cell")
    repairer.run()
    return "\n".join(repairer.output), [gap for _, gap in sorted(repairer.gaps.items())]


class _Repairer:
    def __init__(self, text: str, lines: list[Line], lines_before: int) -> None:
        self.lines = lines
        self.lines_before = lines_before
        self.output = [""] * (text.count("\n") + 1)
        self.gaps: dict[int, Skipped] = {}
        self.blocks = [_Block((0, 0))]

    def run(self) -> None:
        index = 0
        while index < len(self.lines):
            index = self._statement(index) if self._enter(index) else self._misplaced(index)
        while self.blocks:
            self._settle(self.blocks.pop(), "")

    def dedent(self, is_cell: bool) -> None:
        """IPython takes a cell's first indentation off every line that has it.

        The body of a cell magic is a cell too. In a script, a line that lacks it is in the next.
        """
        margin = None if is_cell else (0, 0)
        for line in self.lines:
            margin = margin or line.indent
            if line.indent[0] >= margin[0] and line.indent[1] >= margin[1]:
                line.indent = (line.indent[0] - margin[0], line.indent[1] - margin[1])
            elif not is_cell:
                margin = (0, 0)
            if line.magic and line.code.startswith("%%") and not line.indent[0]:
                margin = None

    def _width(self, index: int) -> int:
        return self.lines[index].indent[0] if index < len(self.lines) else 0

    def _end_of_deeper(self, index: int, width: int) -> int:
        while self._width(index) > width:
            index += 1
        return index

    def _is_open(self, index: int) -> bool:
        """Whether a line is indented as one of the open blocks."""
        indent = self.lines[index].indent
        return any(block.indent == indent for block in reversed(self.blocks))

    def _leave(self, width: int) -> None:
        while self.blocks[-1].indent[0] > width:
            self._settle(self.blocks.pop(), "")

    def _enter(self, index: int) -> bool:
        """Makes the line's block the current one, if it has one."""
        line = self.lines[index]
        if not self._is_open(index):
            return False
        # Something typed at the margin must not cut off the rest of a function.
        interrupts = self._width(index + 1) > line.indent[0] and self._is_open(index + 1)
        if interrupts and not line.wants_block:
            return False
        self._leave(line.indent[0])
        return True

    def _misplaced(self, index: int) -> int:
        line, end = self.lines[index], index + 1
        if line.wants_block and self._width(end) > line.indent[0]:
            end = self._end_of_deeper(end, self._width(end) - 1)
        while self._width(end) >= line.indent[0] > 0 and not self._is_open(end):
            end += 1
        self._leave(max(line.indent[0], self._width(end)))
        self._skip(index, end)
        return end

    def _statement(self, index: int) -> int:
        """Takes a line of the current block, and gives the next one to look at."""
        line, block = self.lines[index], self.blocks[-1]
        keyword, deeper = line.keyword, self._width(index + 1) > line.indent[0]
        if block.of_cases != (keyword == "case"):
            return self._skip_with_block(index)
        if not keyword:
            if deeper and not line.valid and not line.magic:
                return self._skip_with_block(index)
            self._settle(block, "")
            block.previous = ""
            if line.valid:
                self._keep(line, block)
            else:
                self._skip(index, index + 1)
            return index + 1
        if keyword == "@":
            self._settle(block, keyword)
            block.previous = ""
            block.decorators.append(line)
            return index + 1
        return self._header(index, deeper and line.wants_block)

    def _header(self, index: int, has_block: bool) -> int:
        line, block = self.lines[index], self.blocks[-1]
        keyword = line.keyword
        sound = line.valid and has_block == line.wants_block
        inner = self._inner_block(index) if has_block else None
        if (has_block and inner is None) or (not sound and keyword not in _STAND_INS):
            return self._skip_with_block(index)
        if keyword in _FOLLOWS and block.previous not in _FOLLOWS[keyword]:
            keyword, sound = "if", False
        if keyword == "except":
            starred = line.code[len(keyword) :].lstrip().startswith("*")
            if block.previous == "try":
                block.starred = starred and sound
            sound = sound and starred == block.starred
        self._settle(block, keyword)
        if sound:
            self._keep(line, block)
        else:
            self._stand_in(line, block, keyword, has_block)
        if keyword == "try":
            block.open_try = (line, has_block)
        block.previous = (
            "except else" if (block.previous, keyword) == ("except", "else") else keyword
        )
        if inner:
            self.blocks.append(inner)
        return index + 1

    def _inner_block(self, index: int) -> _Block | None:
        """The block under a header. None if its tabs and spaces disagree with the header's."""
        header, first = self.lines[index], self.lines[index + 1]
        # If the second and third lines agree, it is the first that is wrongly indented.
        second = self._width(index + 2)
        if not first.wants_block and header.indent[0] < second < first.indent[0]:
            follower = self.lines[index + 2]
            if follower.wants_block or second == self._width(index + 3):
                first = follower
        if first.indent[1] <= header.indent[1]:
            return None
        return _Block(first.indent, header.keyword == "match")

    def _settle(self, block: _Block, keyword: str) -> None:
        """Deals with what was waiting to see which statement comes next."""
        if block.open_try and keyword not in ("except", "finally"):
            line, has_block = block.open_try
            self._stand_in(line, block, "if", has_block)
        block.open_try = None
        if keyword != "@":
            for line in block.decorators:
                if keyword not in ("def", "class"):
                    self._replace([line], block, "pass")
                elif line.valid:
                    self._keep(line, block)
                else:
                    self._replace([line], block, f"@{UNKNOWN}")
            block.decorators.clear()

    def _skip_with_block(self, index: int) -> int:
        end = self._end_of_deeper(index + 1, self.lines[index].indent[0])
        self._skip(index, end)
        return end

    def _skip(self, start: int, end: int) -> None:
        block = self.blocks[-1]
        self._settle(block, "")
        block.previous = ""
        stand_in = f"{_STAND_INS['case']} pass" if block.of_cases else "pass"
        self._replace(self.lines[start:end], block, stand_in)

    def _stand_in(self, line: Line, block: _Block, keyword: str, has_block: bool) -> None:
        header = _STAND_INS[keyword]
        if keyword == "def":
            header = header.format(", ".join(names.parameters(code_only(line.code))))
        elif keyword == "except" and block.starred:
            header = "except* BaseException:"
        self._replace([line], block, header if has_block else f"{header} pass")

    def _keep(self, line: Line, block: _Block) -> None:
        prefix = block.indentation
        if len(line.prefix) > len(prefix):
            # Python counts indentation from the last form feed, and columns from the line's start.
            prefix = "\f" * (len(line.prefix) - len(prefix)) + prefix
        rows = (prefix + line.code).split("\n")
        self.output[line.number - 1 : line.number - 1 + len(rows)] = rows

    def _replace(self, lines: list[Line], block: _Block, stand_in: str) -> None:
        first = lines[0]
        rows = [block.indentation + stand_in] + [""] * first.code.count("\n")
        self.output[first.number - 1 : first.number - 1 + len(rows)] = rows
        self.gaps[first.number] = _describe(lines, self.lines_before)


def skip_everything(text: str, dialect: Dialect, lines_before: int) -> tuple[str, list[Skipped]]:
    """Like `repair`, for the last resort."""
    lines = logical_lines(text, dialect)
    output = [""] * (text.count("\n") + 1)
    if lines:
        output[lines[0].number - 1] = "pass"
    return "\n".join(output), [_describe(lines, lines_before)] if lines else []


def _describe(lines: list[Line], lines_before: int) -> Skipped:
    first, last = lines[0], lines[-1]
    node = Skipped()
    node.lineno = lines_before + first.number
    node.col_offset = len(first.prefix)
    node.end_lineno = lines_before + last.number + last.code.count("\n")
    node.end_col_offset = utf8_length((last.prefix + last.code).rpartition("\n")[2])
    code = "\n".join(code_only(line.code) for line in lines if not line.magic)
    magics = [line.magic for line in lines if line.magic]
    node.binds = names.bound(code).union(*(magic.binds for magic in magics))
    node.mentions = names.mentioned(code).union(node.binds, *(magic.mentions for magic in magics))
    node.attributes = names.attributes(code)
    node.binds_anything = names.imports_everything(code) or any(m.binds_anything for m in magics)
    node.magic = len(magics) == len(lines)
    if node.magic and len(lines) == 1:
        node.script, node.cell_magic = magics[0].script, magics[0].cell_magic
    return node
