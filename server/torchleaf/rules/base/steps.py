"""Following one tensor back through the steps that made it."""

from __future__ import annotations

from torchleaf.analysis.core.choices import Tree, leaves
from torchleaf.analysis.core.tensors import Facts, Step
from torchleaf.operators.outcome import Argument, Constant, Several

_LONGEST = 4
_FROM_DATA = ("tensor", "Tensor", "FloatTensor")
_FROM_SIZES = (*_FROM_DATA[1:], "zeros", "ones", "empty", "full", "rand", "randn", "expand")


def options(tree: Tree[Facts], depth: int = 0) -> list[Facts]:
    """All that a tensor may be. A step that stands for several others gives way to them."""
    found: list[Facts] = []
    for facts in leaves(tree):
        step = facts.step
        last = leaves(step.inputs[-1].facts)[0].step if step and step.inputs else None
        if step is None or last is None or last.time != step.time:
            found.append(facts)
        elif depth < _LONGEST:
            found += [inner for edge in step.inputs for inner in options(edge.facts, depth + 1)]
        else:
            found.append(Facts())
    return found


def argument_of(step: Step, position: int, keyword: str) -> Argument | None:
    return step.args[position] if position < len(step.args) else dict(step.keywords).get(keyword)


def constant(argument: Argument | None) -> object:
    return argument.value if isinstance(argument, Constant) else None


def sizes_of(step: Step) -> list[object]:
    """The sizes that a factory or `expand` is given. One that is not known is None."""
    given = step.args[1:] if step.kind == "view" else step.args
    if step.name in _FROM_DATA and given and isinstance(given[0], Several):
        sizes: list[object] = []
        data: Argument = given[0]
        while isinstance(data, Several) and data.items:
            sizes.append(len(data.items) if data.exact else None)
            data = data.items[0]
        return sizes
    if step.name == "linspace":
        return [constant(argument_of(step, 2, "steps"))]
    if step.name not in _FROM_SIZES or not given:
        return []
    if isinstance(given[0], Several):
        return [constant(size) for size in given[0].items]
    return [constant(size) for size in given]
