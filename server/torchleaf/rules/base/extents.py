"""Evidence that a tensor has more than one element. The analysis knows ranks, but no sizes."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from torchleaf.analysis.core.choices import Tree, leaves
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Step
from torchleaf.analysis.pytorch.parallel import GATHER
from torchleaf.analysis.pytorch.placement import is_batch
from torchleaf.rules.base.steps import argument_of, constant, options, sizes_of
from torchleaf.source.syntax import last_name

_ELEMENTWISE = re.compile(
    r"(?i)[ri]?(add|sub|mul|truediv|div|pow)|neg|abs|square|sqrt|exp|log|log1p|sin|cos|tanh|sigmoid"
    r"|\w*[rg]?elu|silu|softplus|(log_?)?softmax|dropout|clamp\w*|clip|clone|contiguous|detach|data"
    r"|where|maximum|minimum|Parameter|Variable|atleast_1d|LayerNorm|BatchNorm\dd"
)
_RESHAPES = re.compile("view|reshape|flatten|squeeze|unsqueeze|t|T|transpose|permute")
_KEEPS_ROWS = re.compile(r"Linear|linear|matmul|mm|Conv\dd|Flatten")
_ALONG = ("sum", "mean", "gather", "logsumexp", "cat")
_LOSS = re.compile(r"\w*([lL]oss|cross_entropy\w*)|kl_div")
_BATCH = "a batch has more than one sample"
_DEEPEST = 60


class Extent(NamedTuple):
    place: Place | None
    label: str
    presumes: str = ""
    is_sure: bool = False


def _is_several(size: object) -> bool:
    return type(size) is int and size > 1


class Extents:
    def __init__(self, has_batches: bool) -> None:
        self._has_batches = has_batches
        self._known: dict[tuple[Step, bool], Extent | None] = {}

    def of(self, tree: Tree[Facts], rows: bool = False, depth: int = 0) -> Extent | None:
        """With `rows`, it is the first dimension that must be longer than one."""
        found = [self._of(facts, rows, depth + 1) for facts in options(tree)]
        return found[0] if all(found) else None

    def _of(self, facts: Facts, rows: bool, depth: int) -> Extent | None:
        step = facts.step
        if step and step.name == GATHER:
            return Extent(step.place, "this gives a value for each GPU", "there are several GPUs")
        if facts.rank == 0 or depth > _DEEPEST:
            return None
        if _is_from_loader(facts):
            # What is never used as rows may be a number, such as a count of tokens.
            return Extent(None, "", _BATCH) if rows and self._has_batches else None
        if step is None or step.presumed:
            return None
        if (step, rows) not in self._known:
            self._known[step, rows] = self._made_by(step, facts.rank, rows, depth)
        return self._known[step, rows]

    def _made_by(self, step: Step, rank: int | None, rows: bool, depth: int) -> Extent | None:
        name, place = step.name, step.place
        if sizes := sizes_of(step)[: 1 if rows else None]:
            is_large = any(map(_is_several, sizes))
            return Extent(place, "the size comes from here", "", not rows) if is_large else None
        if (
            name == "Linear"
            and not rows
            and _is_several(constant(argument_of(step, 1, "out_features")))
        ):
            return Extent(place, "this has several outputs", "", True)
        if step.kind == "factory" and _takes_all_rows(step):
            return Extent(place, "this has a row for each sample", _BATCH)
        inputs = [edge.facts for edge in step.inputs]
        if _LOSS.fullmatch(name):
            return self._unreduced(step, depth)
        if step.kind in ("move", "cast") or _ELEMENTWISE.fullmatch(name):
            # A tensor of a lower rank is spread over the last dimensions.
            same = [tree for tree in inputs if not rows or _rank(tree) in (None, rank) or not rank]
            found = (self.of(tree, rows, depth) for tree in same)
            return next(filter(None, found), None) or (
                self._rows(inputs, depth) if name.endswith("sub") and not rows else None
            )
        if _RESHAPES.fullmatch(name):
            shape = [constant(size) for size in step.args[1:]]
            is_column = shape in ([[1], [-1]] if name == "unsqueeze" else [[-1, 1]])
            return self.of(inputs[0], False, depth) if inputs and (is_column or not rows) else None
        axis = constant(argument_of(step, 1, "dim"))
        is_along = name in _ALONG and type(axis) is int
        if is_along and axis == -1:
            is_along = (_rank(inputs[0]) or 0) > 1
        if inputs and (_KEEPS_ROWS.fullmatch(name) or (is_along and axis in (-1, 1, 2, 3))):
            return self._rows(inputs[:1], depth) if _rank(inputs[0]) != 1 else None
        return None

    def _rows(self, inputs: list[Tree[Facts]], depth: int) -> Extent | None:
        found = next(filter(None, (self.of(tree, True, depth) for tree in inputs)), None)
        return found and found._replace(is_sure=False)

    def _unreduced(self, step: Step, depth: int) -> Extent | None:
        given = {key: constant(value) for key, value in step.keywords}
        if given.get("reduction") != "none" and given.get("reduce") is not False:
            return None
        # A loss of what is picked out or made by hand may well be that of one sample.
        scores = leaves(step.inputs[0].facts)[0] if step.inputs else Facts()
        is_unseen = scores.is_foreign and self._has_batches and not _is_picked(scores)
        if is_unseen or self._rows([edge.facts for edge in step.inputs], depth):
            return Extent(step.place, "this gives a value for each sample", _BATCH)
        return None


def _is_from_loader(facts: Facts) -> bool:
    if (step := facts.step) is None:
        return is_batch(facts)
    callee = last_name(getattr(step.place.node, "func", step.place.node))
    return step.name == "DataLoader" or (step.name == "stack" and callee != "stack")


def _takes_all_rows(step: Step) -> bool:
    """As `torch.tensor(table[:, 0:1])` does."""
    match step.place.node:
        case ast.Call(args=[ast.Subscript(slice=ast.Tuple(elts=[ast.Slice(None, None), _])), *_]):
            return step.name in ("tensor", "from_numpy", "as_tensor", "Tensor", "FloatTensor")
    return False


def _rank(tree: Tree[Facts]) -> int | None:
    return leaves(tree)[0].rank


def _is_picked(scores: Facts) -> bool:
    """Whether a model that is not seen is given a slice, or a sample with a dimension added."""
    given = [
        f.step for edge in (scores.step.inputs if scores.step else ()) for f in leaves(edge.facts)
    ]
    return any(step and step.kind in ("view", "factory") for step in given)
