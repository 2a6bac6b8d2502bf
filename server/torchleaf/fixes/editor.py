"""Making edits around one place: its statement, its indentation, and the names it can use."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

from torchleaf.analysis.core.places import Node, Place
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.fragments import Fragments
from torchleaf.fixes.imports import Imports
from torchleaf.fixes.needs import Need, Test
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of, local_names
from torchleaf.source.lexing import split_rows
from torchleaf.source.syntax import (
    are_alike,
    blocks_of,
    code_in,
    header,
    start_of,
)
from torchleaf.source.text import Edit, Source, apply_edits

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LONGEST_PREVIEW = 100


class NotApplicable(Exception):
    """The code is not written in a way that this rewrite can change."""


class Editor(Fragments):
    def __init__(self, place: Place) -> None:
        super().__init__(place.site.source)
        self.place = place
        self.source = place.site.source
        self.node = place.node
        self._imports: list[Edit] = []
        self._needs: list[Need] = []
        self._needs_torch = False
        """Whether the fix makes a file load torch sooner than it did, or at all."""

    def needs(self, code: str, test: Test) -> None:
        self._needs.append(Need(code, test))

    def text(self, node: Node) -> str:
        return self.source.span(node).text

    def text_with(self, node: Node, inner: Node, replacement: str) -> str:
        """A node's text, with a node inside it replaced."""
        outer = self.source.span(node)
        start, end = self._extent(inner, replacement)
        if start < outer.start or end > outer.end:
            start, end = self.source.span(inner).start, self.source.span(inner).end
        return apply_edits(outer.text, [Edit(start - outer.start, end - outer.start, replacement)])

    def replace(self, node: Node, text: str) -> Edit:
        if set("'\"\\").intersection(text).difference(self.text(node)) and any(
            isinstance(outer, ast.JoinedStr) for outer in index_of(self.source).ancestors(node)
        ):
            raise NotApplicable  # Before Python 3.12, a new quote may end the f-string.
        return Edit(*self._extent(node, text), text)

    def _extent(self, node: Node, new: str) -> tuple[int, int]:
        """A node's, with the brackets around it if the new text does not need them."""
        _, start, end = self.source.span(node)
        text, holder = self.source.text, index_of(self.source).holder(node)
        is_operand = isinstance(holder, ast.Attribute | ast.BinOp | ast.UnaryOp) or (
            isinstance(holder, ast.Subscript) and holder.value is node
        )
        is_bracketed = text[start - 1 : start] + text[end : end + 1] == "()"
        is_apart = self.newline not in new and not text[start - 2 : start - 1].isalnum()
        if is_operand and is_bracketed and is_apart and self.primary(new) == new:
            return start - 1, end + 1
        return start, end

    def around(self, node: Node, before: str, after: str) -> list[Edit]:
        """Leaves the node's own text alone, so that other edits may change that."""
        span = self.source.span(node)
        return [Edit(span.start, span.start, before), Edit(span.end, span.end, after)]

    def outside(self, outer: Node, inner: Node, before: str = "", after: str = "") -> list[Edit]:
        """Replaces all of a node but one inside it."""
        whole, kept = self.source.span(outer), self.source.span(inner)
        return [Edit(whole.start, kept.start, before), Edit(kept.end, whole.end, after)]

    def renamed(self, variable: ast.expr, name: str, statements: list[ast.stmt]) -> list[Edit]:
        """Gives its new name to an assignment's target, and to its uses in some statements."""
        uses = [
            node
            for statement in statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Name | ast.Attribute) and are_alike(node, variable)
        ]
        if any(not isinstance(use.ctx, ast.Load) for use in uses):
            raise NotApplicable
        return [self.replace(node, name) for node in (*uses, variable)]

    def fix(
        self, title: str, *edits: Edit, safe: bool, preview: str | None = None, always: bool = False
    ) -> Fix:
        """`always` says that it suits any caller."""
        shown = " ".join(edits[-1].text.split()) if preview is None else preview
        fits = len(shown) <= _LONGEST_PREVIEW and "#" not in shown
        imports, self._imports = self._imports[:1], []
        return Fix(
            title,
            safe and not self._needs_torch,
            self.source,
            (*imports, *self._rescued(edits), *edits),
            shown if fits else "",
            needs=tuple(self._needs),
            suits_any_caller=always,
        )

    def _rescued(self, edits: tuple[Edit, ...]) -> list[Edit]:
        """Comments inside the code that is replaced move to lines of their own above it."""
        new, text = "\n".join(edit.text for edit in edits), self.source.text
        old = [text[edit.start : edit.end] for edit in edits]
        comments = [
            part[row.code_end : row.end].strip() for part in old for row in split_rows(part)
        ]
        if not (lost := [comment for comment in comments if comment not in new]):
            return []
        first = min(edit.start for edit in edits if edit.start < edit.end)
        above = [node for node in index_of(self.source).parents if self._line_start(node) <= first]
        start = self._line_start(above[-1])
        indent = self._indent(next(node for node in above if self._line_start(node) == start))
        return [Edit(start, start, "".join(indent + comment + self.newline for comment in lost))]

    @cached_property
    def ancestors(self) -> list[ast.AST]:
        """The nodes around this one, innermost first."""
        return [*index_of(self.source).ancestors(self.node), self.source.parsed.tree]

    @property
    def statement(self) -> ast.stmt:
        """The simple statement that this place is in, which must have its lines to itself."""
        nodes = (self.node, *self.ancestors)
        node = next(node for node in nodes if isinstance(node, ast.stmt | ast.Lambda))
        if not isinstance(node, ast.stmt) or hasattr(node, "body"):
            raise NotApplicable
        span = self.source.span(node)
        after = self.source.text[span.end : self._line_end(node)].strip().lstrip(";").strip()
        if self._indent(node).strip() or (after and not after.startswith("#")):
            raise NotApplicable
        return node

    @property
    def assignment(self) -> tuple[ast.stmt, ast.expr, ast.expr]:
        """The statement, its one target and its value."""
        node = next(
            statement
            for statement in (self.node, *self.ancestors)
            if isinstance(statement, ast.stmt)
        )
        if isinstance(node, ast.Assign) and len(node.targets) == 1:
            return node, node.targets[0], node.value
        if isinstance(node, ast.AnnAssign) and node.value is not None:
            return node, node.target, node.value
        raise NotApplicable

    def block(self, node: ast.stmt | None = None) -> list[ast.stmt]:
        """The statements among which this one, or another, stands."""
        node = node or self.statement
        parent = index_of(self.source).parents.get(node) or self.source.parsed.tree
        return next(block for block in blocks_of(parent) if node in block)

    def sibling(self, node: ast.AST) -> ast.stmt:
        """The statement of this one's block that is another node, or holds it."""
        block = self.block()
        for outer in (node, *index_of(self.source).ancestors(node)):
            if isinstance(outer, ast.stmt) and outer in block:
                return outer
        raise NotApplicable

    def between(self, first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
        """The statements after one and before another of the same block."""
        block = self.block(first)
        if last not in block or start_of(last) <= start_of(first):
            raise NotApplicable
        return block[block.index(first) + 1 : block.index(last)]

    def can_assign(self, target: ast.expr) -> bool:
        """Whether assigning to it would change the variable, rather than make a local one."""
        function = next(
            (ancestor for ancestor in self.ancestors if isinstance(ancestor, _FUNCTIONS)), None
        )
        if not isinstance(target, ast.Name) or function is None:
            return isinstance(target, ast.Name | ast.Attribute | ast.Subscript)
        if isinstance(function, ast.Lambda):
            return False
        return target.id in local_names(function) or target.id in effects_of(function).outer

    def _line_start(self, node: Node) -> int:
        return self.source.line_starts[node.lineno - 1]

    def _line_end(self, node: Node) -> int:
        last = node.end_lineno or node.lineno
        return self.source.line_starts[last - 1] + len(self.source.line(last))

    def _indent(self, node: Node) -> str:
        return self.source.text[self._line_start(node) : self.source.span(node).start]

    def before(self, line: str, node: ast.stmt | None = None) -> Edit:
        """Adds a line above the statement, or above another."""
        node = node or self.statement
        if (indent := self._indent(node)).strip():
            raise NotApplicable
        start = self.source.span(node).start
        return Edit(start, start, line + self.newline + indent)

    def after(self, line: str, body: str = "", node: ast.stmt | None = None) -> Edit:
        """Adds a line, or a block of one line, below the statement or below another."""
        node = node or self.statement
        if isinstance(node, ast.Return | ast.Raise) or self._indent(node).strip():
            raise NotApplicable
        end, start = self._line_end(node), self.newline + self._indent(node)
        return Edit(end, end, start + line + (start + self._unit + body if body else ""))

    @property
    def _unit(self) -> str:
        return _unit_of(self.source)

    @property
    def quote(self) -> str:
        """The mark with which most of the file's strings end, docstrings aside."""
        return _quote_of(self.source)

    def under(
        self, opening: str, lines: Sequence[str] = (), statements: Sequence[ast.stmt] = ()
    ) -> Edit:
        """Puts the statement, or some of one block, or other lines in their place, in a block."""
        statements = statements or [self.statement]
        unit = self._unit
        first, *rest = self._movable(statements, lines).split(self.newline)
        body = self.newline.join([first, *(line and unit + line for line in rest)])
        return self.in_place_of(statements, [opening, unit + body])

    def out_of(self, block: ast.With) -> Edit:
        """Puts the body of a block in its place."""
        extra = len(self._indent(block.body[0])) - len(self._indent(block))
        first, *rest = self._movable(block.body).split(self.newline)
        rest = [line[min(extra, len(line) - len(line.lstrip())) :] for line in rest]
        return self.replace(block, self.newline.join([first, *rest]))

    def in_place_of(self, statements: Sequence[ast.stmt], lines: Sequence[str]) -> Edit:
        start, end = self.source.span(statements[0]).start, self.source.span(statements[-1]).end
        return Edit(start, end, (self.newline + self._indent(statements[0])).join(lines))

    def _movable(self, statements: Sequence[ast.stmt], lines: Sequence[str] = ()) -> str:
        """Their text, or that of other lines, if it can be indented."""
        parts = (part for statement in statements for part in ast.walk(statement))
        strings = (part for part in parts if isinstance(part, ast.Constant | ast.JoinedStr))
        if any(string.lineno != string.end_lineno for string in strings):
            raise NotApplicable  # Indenting would change a string.
        if self._indent(statements[0]).strip():
            raise NotApplicable
        start, end, text = self.in_place_of(statements, lines)
        return text or self.source.text[start:end]

    def remove_statement(self) -> Edit:
        """Takes out its lines. A comment on them stays, and so does the block."""
        node = self.statement
        end = self._line_end(node)
        if len(self.block()) == 1:
            return self.replace(node, "pass")
        if (comment := self.source.text.find("#", self.source.span(node).end, end)) >= 0:
            return Edit(self.source.span(node).start, comment, "")
        if self.block()[0] is node:
            return Edit(self._line_start(node), end + len(self.newline), "")
        return Edit(self._line_start(node) - len(self.newline), end, "")

    def replace_value(self, node: Node, text: str) -> Edit:
        """Replaces an expression, or drops the statement if that would leave `x = x`."""
        parent = self.ancestors[0]
        if isinstance(parent, ast.Assign) and [self.text(target) for target in parent.targets] == [
            text
        ]:
            return self.remove_statement()
        return self.replace(node, text)

    def torch(self, submodule: str = "") -> str:
        """The name of `torch`, or of `torch.nn`, here. It is imported if it has none."""
        imports = Imports(self.source, self.node)
        if name := imports.name_of(f"torch.{submodule}"):
            return name
        if (name := imports.name_of("torch")) is None:
            if not imports.is_free("torch"):
                raise NotApplicable
            self._imports.append(imports.add("torch"))
            self._needs_torch = imports.first_of_torch is None
        return (name or "torch") + (f".{submodule}" if submodule else "")


@lru_cache(maxsize=1)
def _unit_of(source: Source) -> str:
    """One level of a file's indentation."""
    for node in (node for node, parent in index_of(source).parents.items() if parent):
        indent = source.text[source.line_starts[node.lineno - 1] : source.span(node).start]
        if indent.isspace():
            return indent
    return "    "


@lru_cache(maxsize=1)
def _quote_of(source: Source) -> str:
    marks = Counter(
        source.span(node).text[-1:]
        for statement in code_in(list(index_of(source).parents))
        for node in header(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    return "'" if marks["'"] > marks['"'] else '"'


def method_call(node: ast.AST, *names: str) -> tuple[ast.expr, str] | None:
    """The receiver and the name of `receiver.name(...)`, if it is one of the names given."""
    function = node.func if isinstance(node, ast.Call) else None
    if isinstance(function, ast.Attribute) and (not names or function.attr in names):
        return function.value, function.attr
    return None


def callee_name(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def argument(call: ast.Call, position: int | None, keyword: str) -> ast.expr | None:
    if any(
        isinstance(arg, ast.Starred) for arg in call.args[: 0 if position is None else position + 1]
    ):
        raise NotApplicable
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)
