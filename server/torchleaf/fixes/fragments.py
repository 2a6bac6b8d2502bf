"""Rewriting one expression with libcst, keeping its comments and layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import libcst as cst

from torchleaf.source.text import Source

_Space = cst.BaseParenthesizableWhitespace
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_PRIMARY = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List, cst.ListComp)


class Fragments:
    """Each method takes the text of an expression, and gives new text."""

    def __init__(self, source: Source) -> None:
        self.newline = source.newline

    def _rewritten(self, text: str, change: Callable[[cst.BaseExpression], cst.CSTNode]) -> str:
        # Brackets let the expression span lines. libcst does not round-trip every line end.
        node = cst.parse_expression("(" + text.replace(self.newline, "\n") + ")")
        bare = node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])
        return cst.Module([]).code_for_node(change(bare)).replace("\n", self.newline)

    def primary(self, text: str) -> str:
        """The expression, in brackets if `.method()` would otherwise bind to a part of it."""

        def bracketed(node: cst.BaseExpression) -> cst.CSTNode:
            if node.lpar or isinstance(node, _PRIMARY):
                return node
            return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])

        return self._rewritten(text, bracketed)

    def then(self, text: str, *calls: str) -> str:
        """Appends method calls, such as "detach()"."""
        return self.primary(text) + "".join(f".{call}" for call in calls) if calls else text

    def with_keywords(self, text: str, **values: str | None) -> str:
        """Sets a call's keyword arguments. None removes one."""

        def change(call: cst.BaseExpression) -> cst.CSTNode:
            assert isinstance(call, cst.Call)
            args = list(call.args)
            for name, value in values.items():
                args = _set(args, name, value, call.whitespace_before_args)
            return call.with_changes(args=args)

        return self._rewritten(text, change)


def _set(args: list[cst.Arg], name: str, value: str | None, opening: _Space) -> list[cst.Arg]:
    names = [arg.keyword.value if arg.keyword else None for arg in args]
    if value is None:
        return _without(args, names.index(name)) if name in names else args
    node = cst.parse_expression(f"({value})")
    node = node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])
    if name in names:
        return [
            arg.with_changes(value=node) if n == name else arg
            for arg, n in zip(args, names, strict=True)
        ]
    new = cst.Arg(node, cst.Name(name), _TIGHT)
    if not args:
        return [new]
    # One argument to a line stays so. `requires_grad` stays last.
    one_a_line = len(args) > 1 and all(_is_break(_after(arg)) for arg in args[:-1])
    between = _bare(_after(args[-2])) if one_a_line else cst.SimpleWhitespace(" ")
    if len(args) == 1 and _is_break(opening) and isinstance(args[0].comma, cst.Comma):
        between = _bare(opening)
    if names[-1] == "requires_grad":
        return [*args[:-1], _ending(new, True, between), args[-1]]
    last, closing = args[-1], _after(args[-1])
    if isinstance(between, cst.ParenthesizedWhitespace) and _is_break(closing):
        between, closing = closing.with_changes(last_line=between.last_line), _bare(closing)
    return [*args[:-1], _ending(last, True, between), _ending(new, _has_comma(last), closing)]


def _without(args: list[cst.Arg], index: int) -> list[cst.Arg]:
    if index == 0:
        return args[1:]
    before, after = _after(args[index - 1]), _after(args[index])
    is_last = index == len(args) - 1
    space = after
    if isinstance(before, cst.ParenthesizedWhitespace):
        if isinstance(after, cst.ParenthesizedWhitespace):
            # The argument's line goes, but not a comment on it.
            comment = after.first_line.comment
            kept = [cst.EmptyLine(False, before.last_line, comment)] if comment else []
            lines = [*before.empty_lines, *kept, *after.empty_lines]
            space = before.with_changes(empty_lines=lines, last_line=after.last_line)
        elif not is_last or _comments(before):
            space = before
    previous = _ending(args[index - 1], _has_comma(args[index]), space)
    return [*args[: index - 1], previous, *args[index + 1 :]]


def _comments(space: cst.ParenthesizedWhitespace) -> Sequence[cst.Comment]:
    comments = (space.first_line.comment, *(line.comment for line in space.empty_lines))
    return [comment for comment in comments if comment]


def _has_comma(arg: cst.Arg) -> bool:
    return isinstance(arg.comma, cst.Comma)


def _after(arg: cst.Arg) -> _Space:
    """The space between an argument, with its comma, and what follows."""
    if isinstance(arg.comma, cst.Comma) and not arg.comma.whitespace_after.empty:
        return arg.comma.whitespace_after
    return arg.whitespace_after_arg


def _ending(arg: cst.Arg, comma: bool, space: _Space) -> cst.Arg:
    mark = cst.Comma() if comma else cst.MaybeSentinel.DEFAULT
    return arg.with_changes(comma=mark, whitespace_after_arg=space)


def _is_break(space: _Space) -> bool:
    return isinstance(space, cst.ParenthesizedWhitespace)


def _bare(space: _Space) -> _Space:
    """The same line break, without comments."""
    if isinstance(space, cst.ParenthesizedWhitespace):
        return space.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    return space


def flag_call(value: str | None) -> str:
    return "requires_grad_()" if value in (None, "True") else f"requires_grad_({value})"
