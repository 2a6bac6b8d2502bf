"""Fixes that add what a training loop lacks, or put it in order."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import (
    AddBrackets,
    AddLine,
    AddToList,
    InList,
    MoveAfter,
    MoveIntoLoop,
)
from torchleaf.rules.base.wording import code, written
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import bound_names


@rewrites(AddLine)
def _add_line(cure: AddLine, edit: Editor) -> Fix | None:
    node = edit.node if isinstance(edit.node, ast.For) else edit.statement
    change = edit.after(cure.line, node=node) if cure.is_after else edit.before(cure.line, node)
    return edit.fix(f"Add {code(cure.line)}", change, safe=False, preview=cure.line)


@rewrites(AddBrackets)
def _add_brackets(cure: AddBrackets, edit: Editor) -> Fix:
    text = f"{edit.text(edit.node)}()"
    return edit.fix(f"Call {code(text)}", edit.replace(edit.node, text), safe=False)


@rewrites(MoveAfter)
def _move_after(cure: MoveAfter, edit: Editor) -> Fix | None:
    if not isinstance(edit.statement, ast.Expr):
        return None
    line, other = written(edit.place.at(edit.statement)), edit.sibling(cure.other.node)
    changes = edit.remove_statement(), edit.after(line, node=other)
    return edit.fix(f"Move {code(line)} after the step", *changes, safe=False, preview="")


@rewrites(MoveIntoLoop)
def _move_into_loop(cure: MoveIntoLoop, edit: Editor) -> Fix | None:
    loop = cure.loop.node
    if not isinstance(loop, ast.For | ast.While) or not isinstance(edit.statement, ast.Assign):
        return None
    statement, outer = edit.statement, edit.sibling(loop)
    between = edit.between(statement, outer)
    if not effects_of(statement).variables.keys().isdisjoint(bound_names(*between, outer)):
        return None  # It would compute something else there.
    names = bound_names(statement)
    if not names or not effects_of(statement.value).variables.keys().isdisjoint(names):
        return None
    line = written(edit.place.at(statement))
    heading = loop.iter if isinstance(loop, ast.For) else loop.test
    earlier = [*between, heading, *([outer] if outer is not loop else [])]
    is_needed = any(name in effects_of(node).variables for node in earlier for name in names)
    changes = [] if is_needed else [edit.remove_statement()]
    changes.append(edit.before(line, loop.body[0]))
    return edit.fix("Compute it on every pass of the loop", *changes, safe=False, preview=line)


@rewrites(InList)
def _in_list(cure: InList, edit: Editor) -> Fix:
    text = f"[{edit.text(edit.node)}]"
    edit.needs(edit.text(edit.node), needs.is_tensor)
    return edit.fix("Pass it in a list", edit.replace(edit.node, text), safe=False)


@rewrites(AddToList)
def _add_to_list(cure: AddToList, edit: Editor) -> Fix | None:
    if not isinstance(edit.node, ast.List | ast.Tuple) or not edit.node.elts:
        return None
    last = edit.node.elts[-1]
    change = edit.replace(last, f"{edit.text(last)}, {cure.variable}")
    title = f"Give {code(cure.variable)} to the optimizer"
    return edit.fix(title, change, safe=False, preview="")
