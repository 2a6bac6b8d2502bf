"""The statements that no run has come to, as behind a setting that is off or after `exit()`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from torchleaf.analysis.core.machine import EXIT, Machine
from torchleaf.analysis.results import Visit
from torchleaf.analysis.schedule.states import start_blank
from torchleaf.source.index import index_of
from torchleaf.source.syntax import blocks_of, code_in

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


class Leftover(NamedTuple):
    block: list[ast.stmt]
    before: ast.stmt | None
    """The statement before or around them."""
    is_dead: bool
    """Whether the syntax alone rules them out. They then get hover, but no findings."""


def leftovers(m: Machine) -> Iterator[Leftover]:
    """Outer ones first. Running one may cover those inside it, which are then not given."""
    dead: set[ast.AST] = set()
    for owner in (m.source.parsed.tree, *index_of(m.source).parents):
        for whole in blocks_of(owner):
            block = code_in(whole)
            dead.update(
                block if owner in dead or _is_ruled_out(owner, whole) else _unreachable(block)
            )
            before = owner if isinstance(owner, ast.stmt) else None
            for (is_dead, is_done), group in groupby(block, lambda node: _standing(m, node, dead)):
                statements = list(group)
                if not is_done:
                    yield Leftover(statements, before, is_dead)
                before = statements[-1]


def _standing(m: Machine, node: ast.stmt, dead: set[ast.AST]) -> tuple[bool, bool]:
    is_dead = node in dead
    return is_dead, ("ran", node) in m.coverage or (is_dead and ("glanced", node) in m.coverage)


def _is_ruled_out(owner: ast.AST, block: list[ast.stmt]) -> bool:
    if isinstance(owner, ast.If | ast.While) and isinstance(owner.test, ast.Constant):
        return bool(owner.test.value) is not (block is owner.body)
    return False


def _unreachable(block: list[ast.stmt]) -> list[ast.stmt]:
    return next((block[at + 1 :] for at, node in enumerate(block) if isinstance(node, _JUMPS)), [])


def run_leftover(m: Machine, leftover: Leftover) -> None:
    saved = m.frame, m.handled, m.reached
    start_blank(m, leftover.block, leftover.before)
    m.reached = not leftover.is_dead
    visit: Visit = "ran" if m.reached else "glanced"
    for at, node in enumerate(leftover.block):
        if (visit, node) not in m.entry.coverage:  # The path has ended before it.
            m.dead, m.frame.slots[EXIT] = False, None
            m.run(leftover.block[at:])
    m.frame, m.handled, m.reached = saved
