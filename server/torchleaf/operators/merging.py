"""Joins the outcomes of calls that the arguments do not tell apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from torchleaf.operators.outcome import Group, Key, Outcome, Result, Source, Vague

T = TypeVar("T")
Returned: TypeAlias = Result | Group | Vague


def agreed(values: Iterable[T]) -> T | None:
    """The one value that all share, or None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def map_results(returns: Returned, change: Callable[[Result], Result]) -> Returned:
    if isinstance(returns, Group):
        return returns._replace(items=tuple(map_results(item, change) for item in returns.items))
    return change(returns) if isinstance(returns, Result) else returns


def merge(outcomes: Sequence[Outcome | None], untyped: frozenset[Key]) -> Outcome | None:
    """What holds for every outcome. `untyped` names the arguments that may not be tensors."""
    known = [outcome for outcome in outcomes if outcome is not None]
    if not known or len(known) < len(outcomes):
        return None
    if len(known) == 1:
        return known[0]
    returns = _merge_returns([outcome.returns for outcome in known])
    if returns is None or len({outcome.factory for outcome in known}) > 1:
        return None
    sources = []
    for key in dict.fromkeys(source.key for outcome in known for source in outcome.sources):
        found = [source for outcome in known for source in outcome.sources if source.key == key]
        everywhere = len(found) == len(known) or key in untyped
        saves = [saved for saved in found[0].saves if all(saved in each.saves for each in found)]
        sure = everywhere and all(source.sure for source in found)
        frees = agreed(source.frees for source in found)
        sources.append(Source(key, sure, tuple(saves), frees) if everywhere else Source(key, False))
    placed = dict.fromkeys(key for outcome in known for key in outcome.same_device)
    return Outcome(
        returns,
        tuple(sources),
        view=agreed(outcome.view for outcome in known),
        in_place=agreed(outcome.in_place for outcome in known),
        returns_self=agreed(outcome.returns_self for outcome in known),
        factory=known[0].factory,
        random=any(outcome.random for outcome in known),
        same_device=tuple(
            key for key in placed if key in untyped or all(key in o.same_device for o in known)
        ),
        cpu_scalars=any(outcome.cpu_scalars for outcome in known),
    )


def _merge_returns(options: Sequence[Returned]) -> Returned | None:
    results = [option for option in options if isinstance(option, Result)]
    groups = [option for option in options if isinstance(option, Group)]
    if len(results) == len(options):
        return Result(
            agreed(result.differentiable for result in results),
            agreed(result.dtype for result in results),
            agreed(result.rank for result in results),
            agreed(result.contiguous for result in results),
        )
    if not results and not groups:
        return agreed(options) or Vague.ANYTHING
    if len(groups) < len(options) or agreed((len(g.items), g.exact) for g in groups) is None:
        return None
    columns = zip(*(group.items for group in groups), strict=True)
    items = tuple(_merge_returns(column) or Vague.ANYTHING for column in columns)
    return Group(items, groups[0].exact, agreed(group.fields for group in groups) or ())
