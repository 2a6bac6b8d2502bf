"""Making edits around one place: its statement, its indentation, and the names it can use."""

from __future__ import annotations

import ast
from collections import Counter
from functools import cached_property

from torchleaf.analysis.core.places import Node, Place
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.fragments import Fragments
from torchleaf.fixes.imports import Imports
from torchleaf.fixes.needs import Need, Test
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of, local_names
from torchleaf.source.lexing import split_rows
from torchleaf.source.syntax import (
    code_in,
    header,
)
from torchleaf.source.text import Edit, apply_edits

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
        outer, span = self.source.span(node), self.source.span(inner)
        edit = Edit(span.start - outer.start, span.end - outer.start, replacement)
        return apply_edits(outer.text, [edit])

    def replace(self, node: Node, text: str) -> Edit:
        span = self.source.span(node)
        if set("'\"\\").intersection(text).difference(span.text) and any(
            isinstance(outer, ast.JoinedStr) for outer in index_of(self.source).ancestors(node)
        ):
            raise NotApplicable  # Before Python 3.12, a new quote may end the f-string.
        return Edit(span.start, span.end, text)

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

    def block(self) -> list[ast.stmt]:
        """The statements among which this one stands."""
        node = self.statement
        parent = next(
            ancestor for ancestor in self.ancestors if node in ast.iter_child_nodes(ancestor)
        )
        return next(
            part for _, part in ast.iter_fields(parent) if isinstance(part, list) and node in part
        )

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

    def before(self, line: str) -> Edit:
        start = self.source.span(self.statement).start
        return Edit(start, start, line + self.newline + self._indent(self.statement))

    def after(self, line: str, body: str = "") -> Edit:
        """Adds a line, or a block of one line, below the statement."""
        if isinstance(self.statement, ast.Return | ast.Raise):
            raise NotApplicable
        end, start = self._line_end(self.statement), self.newline + self._indent(self.statement)
        return Edit(end, end, start + line + (start + self._unit + body if body else ""))

    @property
    def _unit(self) -> str:
        """One level of this file's indentation."""
        for node, parent in index_of(self.source).parents.items():
            if parent is not None and not (indent := self._indent(node)).strip() and indent:
                return indent
        return "    "

    @property
    def quote(self) -> str:
        """The mark with which most of the file's strings end, docstrings aside."""
        marks = Counter(
            self.text(node)[-1:]
            for statement in code_in(list(index_of(self.source).parents))
            for node in header(statement)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        )
        return "'" if marks["'"] > marks['"'] else '"'

    def under(self, opening: str, text: str | None = None, loop: ast.stmt | None = None) -> Edit:
        """Puts the statement or a whole loop, or other text in its place, in a block."""
        node = loop or self.statement
        text = self.text(node) if text is None else text
        strings = [
            part for part in ast.walk(node) if isinstance(part, ast.Constant | ast.JoinedStr)
        ]
        if any(string.lineno != string.end_lineno for string in strings):
            raise NotApplicable  # Indenting would change a string.
        unit = self._unit
        first, *rest = text.split(self.newline)
        body = self.newline.join([first, *(line and unit + line for line in rest)])
        return self.replace(node, opening + self.newline + self._indent(node) + unit + body)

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
