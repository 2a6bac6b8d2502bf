"""Each finding with its annotated source, its notes and its fixes."""

from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats.annotation import Underline, annotate
from torchleaf.cli.formats.marks import Mark, marks_of
from torchleaf.cli.wrapping import wrap

_DEEPEST_INDENT = 8


def write(findings: list[Finding], console: Console) -> None:
    for finding in findings:
        console.print(*_Block(finding, console).lines(), "")


class _Block:
    def __init__(self, finding: Finding, console: Console) -> None:
        self.finding = finding
        self.console = console
        self.marks = marks_of(finding)
        self.margin = " " * len(str(max(number for mark in self.marks for number in mark.lines)))

    def lines(self) -> Iterator[str]:
        finding, paint = self.finding, self.console.paint
        kind = f"{finding.severity}[{finding.rule}]"
        # The message stays on one line, to be searched for and copied.
        yield paint(kind, finding.severity) + paint(
            f": {self.console.plain(finding.message)}", "strong"
        )
        excerpts: dict[tuple[str, int | None], list[Mark]] = {}
        for mark in self.marks:
            excerpts.setdefault((mark.path, mark.start.cell), []).append(mark)
        for index, marks in enumerate(excerpts.values()):
            arrow = paint(":::" if index else "-->", "frame")
            yield f"{self.margin}{arrow} {self.console.plain(marks[0].place)}"
            yield from self._excerpt(marks)
        for note in finding.notes:
            yield from self._footer("note", note)
        for fix in finding.fixes:
            path = fix.file.source.path
            title = fix.title if path == finding.span.source.path else f"{fix.title}, in {path}"
            yield from self._footer("fix" if fix.safe else "unsafe fix", title, fix.preview)

    def _excerpt(self, marks: list[Mark]) -> Iterator[str]:
        """The marks of one file or cell."""
        paint, columns = self.console.paint, self.console.columns
        lines = {number: text for mark in marks for number, text in mark.lines.items()}
        indents = (_indent(text.expandtabs(4)) for text in lines.values() if text.strip())
        dedent = max(min(indents, default=0) - _DEEPEST_INDENT, 0)
        room = columns and columns - len(self.margin) - 3
        for number, text in sorted(lines.items()):
            underlines = [
                self._underline(mark, number, text) for mark in marks if number in mark.lines
            ]
            code, *below = annotate(text, underlines, dedent, room, self.console)
            yield f"{paint(f'{number:>{len(self.margin)}} |', 'frame')} {code}".rstrip()
            yield from (f"{self.margin} {paint('|', 'frame')} {row}" for row in below)
            goes_on = any(number in mark.lines and number < max(mark.lines) for mark in marks)
            if goes_on and number + 1 not in lines:
                yield f"{self.margin} {paint(':', 'frame')}"

    def _underline(self, mark: Mark, number: int, text: str) -> Underline:
        """A mark of several lines is underlined in each, and labelled in the last."""
        start = mark.start.column - 1 if number == mark.start.line else _indent(text)
        end = mark.end.column - 1 if number == mark.end.line else len(text.rstrip())
        is_last = number == max(mark.lines)
        is_primary = mark is self.marks[0]
        return Underline(
            start,
            max(end, start + 1) if is_last else end,
            "^" if is_primary else "-",
            self.finding.severity if is_primary else "frame",
            self.console.plain(mark.message) if is_last else "",
        )

    def _footer(self, kind: str, sentence: str, code: str = "") -> Iterator[str]:
        paint, plain = self.console.paint, self.console.plain
        indent = len(f"{self.margin} = {kind}: ")
        lines = wrap(plain(sentence), self.console.columns, indent)
        first, *rest = [paint(plain(code), "added"), *lines] if code else lines
        yield f"{self.margin} {paint('=', 'frame')} {paint(f'{kind}:', 'strong')} {first}"
        yield from (" " * indent + line for line in rest)


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t"))
