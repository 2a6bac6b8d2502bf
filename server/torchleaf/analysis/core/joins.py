"""Merging what several paths know into one state."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from torchleaf.analysis.core.choices import (
    Atom,
    Choice,
    agreed,
    any_of,
    choose,
    combine,
    leaves,
    prune,
)
from torchleaf.analysis.core.tensors import (
    FACTS,
    GRAD,
    UNKNOWN_FACTS,
    UNKNOWN_GRAD,
    Device,
    Facts,
    Grad,
    Input,
    Mark,
    Modes,
    Presumed,
    Step,
    Tensor,
    weakest,
)
from torchleaf.analysis.core.unknowns import Why
from torchleaf.analysis.core.values import MISSING, Const, Items, Kind, Tuple, Unknown, Value
from torchleaf.analysis.limits import MOST_ALTERNATIVES

if TYPE_CHECKING:
    from torchleaf.analysis.core.state import State

_INFERENCE, _PRESUMED = attrgetter("inference"), attrgetter("presumed")
_STEP, _DEVICE, _GPU_ONLY, _GUESS = map(
    Facts._fields.index, ("step", "device", "gpu_only", "presumed")
)
_KINDS: dict[type, Kind] = {bool: "bool", int: "int", float: "float", str: "str"}


def join(state: State, atom: Atom, yes: Any, no: Any) -> Any:
    """What a slot holds after a branch on the atom."""
    if yes is no:
        return yes
    if type(yes) is Items and type(no) is Items:
        return _join_items(state, atom, yes, no)
    if type(yes) is Choice and atom in yes.atoms:
        yes = prune(yes, {atom: True})
    if type(no) is Choice and atom in no.atoms:
        no = prune(no, {atom: False})
    return limit(state, choose(atom, yes, no))


def _join_items(state: State, atom: Atom, yes: Items, no: Items) -> Items:
    shared = min(yes.sure, no.sure)
    start = tuple(join(state, atom, yes.values[n], no.values[n]) for n in range(shared))
    rest = tuple(dict.fromkeys(yes.values[shared:] + no.values[shared:]))
    return Items(start + rest, shared, yes.exact and no.exact and not rest)


def limit(state: State, tree: Any) -> Any:
    """The tree, or something vaguer if it has too many alternatives."""
    if type(tree) is Choice and tree.size > state.most_alternatives:
        return _by_leaf_state(tree) or blur(state, leaves(tree))
    return tree


def _by_leaf_state(tree: Choice[Any]) -> Any:
    """For a move to one of many devices: when it makes a copy matters more than where to."""
    first = tree.leaves[0]
    if type(first) is not Facts or not any(facts.gpu_only for facts in tree.leaves):
        return None
    groups = {on: [f for f in tree.leaves if f.leaf is on] for on in (True, False, None)}
    merged = {on: blur_facts(group) for on, group in groups.items() if group}
    smaller = combine(lambda facts: merged[facts.leaf], [tree], {})
    return smaller if len(leaves(smaller)) <= MOST_ALTERNATIVES else None


def one_of(state: State, options: Sequence[Value], alone: bool = True) -> Value:
    """Any one of the values. Unless `alone`, they are samples, and it may be one of their kin."""
    distinct = list(dict.fromkeys(leaf for option in options for leaf in leaves(option)))
    if not distinct:
        return Unknown(state.birth)
    if not alone and all(isinstance(value, Tensor) for value in distinct):
        return stand_in(state, [value for value in distinct if isinstance(value, Tensor)])
    value: Value = any_of(distinct) if len(distinct) <= MOST_ALTERNATIVES else blur(state, distinct)
    return value


def blur(state: State, options: Sequence[Any]) -> Any:
    """What the options have in common, without their conditions."""
    first = options[0]
    if type(first) is Facts:
        # Hashing each would take longer than blurring it twice.
        return blur_facts(options)
    options = list(dict.fromkeys(options))
    if len(options) == 1:
        return first
    if isinstance(first, Grad):
        same = agreed([(grad.state, grad.value, grad.has_graph) for grad in options])
        return min(options, key=lambda grad: grad.time) if same else UNKNOWN_GRAD
    if isinstance(first, Modes):
        return Modes(*(agreed(field) for field in zip(*options, strict=True)))
    if Mark in map(type, options):
        return MISSING if MISSING in options else min(options, key=lambda mark: mark.time)
    if not all(map(isinstance, options, repeat(Value))):
        return any_of(options)
    if MISSING in options:
        return any_of([blur(state, [v for v in options if v is not MISSING]), MISSING])
    return _blur_values(state, options)


def _blur_values(state: State, options: list[Value]) -> Value:
    state.budget -= 1
    tensors = [value for value in options if isinstance(value, Tensor)]
    others = [value for value in options if not isinstance(value, Tensor)]
    if not others:
        return stand_in(state, tensors)
    if tensors and len(others) == 1 and isinstance(others[0], Const):
        optional: Value = any_of([stand_in(state, tensors), others[0]])
        return optional
    tuples = [value for value in options if isinstance(value, Tuple) and value.items.exact]
    if len(tuples) == len(options) and len({len(value.items.values) for value in tuples}) == 1:
        columns = zip(*(value.items.values for value in tuples), strict=True)
        return Tuple(Items.of(one_of(state, column) for column in columns), tuples[0].fields)
    kinds = [kind_of(value) for value in options]
    state.lost += options
    kind = kinds[0] if len(set(kinds)) == 1 else None
    symbol = Unknown(state.birth, kind or ("plain" if all(kinds) else None))
    symbol.why = _first_why(options)
    likely = [facts for value in options if (facts := _likely(value))]
    if likely and all(_likely(value) or isinstance(value, Const) for value in options):
        facts = blur_facts(likely)
        presumed = weakest(facts.presumed, Presumed.ARGUMENT)
        device = facts.device if facts.device and facts.device.role else None
        symbol.role = "result"
        symbol.likely = Facts(
            None, facts.leaf, facts.requires_grad, device=device, presumed=presumed
        )
        symbol.likely = symbol.likely._replace(step=facts.step)
    tensors += [other.shadow for other in others if isinstance(other, Unknown) and other.shadow]
    if tensors and all(isinstance(value, (Const, Unknown)) for value in others):
        # A write to the symbol must reach the tensors that it may be.
        shadow = symbol.shadow = stand_in(state, tensors)
        shadow.slots = {
            FACTS: (symbol.likely or UNKNOWN_FACTS)._replace(tensor=shadow),
            GRAD: UNKNOWN_GRAD,
        }
        shadow.escaped = True
    return symbol


def _likely(value: Value) -> Facts | None:
    tensor = value.shadow if isinstance(value, Unknown) else value
    if isinstance(tensor, Tensor):
        facts = blur_facts(leaves(tensor.slots[FACTS]))
        return None if facts.requires_grad is None else facts
    return value.likely if isinstance(value, Unknown) else None


def _first_why(values: Sequence[Value]) -> Why | None:
    return next(filter(None, (getattr(value, "why", None) for value in values)), None)


def kind_of(value: Value) -> Kind | None:
    if isinstance(value, Const):
        return _KINDS.get(type(value.value), "plain")
    return value.kind if isinstance(value, Unknown) else None


def stand_in(state: State, tensors: Sequence[Tensor]) -> Tensor:
    """A tensor that may be any of these."""
    tensor = Tensor(state.birth, min(tensor.time for tensor in tensors), tensors[0].place)
    facts = blur_facts([facts for tensor in tensors for facts in leaves(tensor.slots[FACTS])])
    tensor.slots[FACTS] = facts._replace(tensor=tensor)
    tensor.slots[GRAD] = blur(
        state, [grad for tensor in tensors for grad in leaves(tensor.slots[GRAD])]
    )
    tensor.name, tensor.why = tensors[0].name, _first_why(tensors)
    tensor.used = True
    tensor.escaped = any(tensor.escaped for tensor in tensors)
    tensor.base = next((tensor.base for tensor in tensors if tensor.base), None)
    may_be_any(state, tensor, tensors)
    return tensor


def may_be_any(state: State, tensor: Tensor, others: Sequence[Tensor]) -> None:
    """Notes that a new tensor may be the same object as any of the others."""
    originals = dict.fromkeys(chain(tensor.may_be, *[(other, *other.may_be) for other in others]))
    added = tuple(originals)[len(tensor.may_be) :]
    tensor.may_be += added
    for original in added:
        original.stand_ins += (tensor,)
    state.budget -= (len(others) + len(added)) // 4


def blur_facts(options: Sequence[Facts]) -> Facts:
    first = options[0]
    if len(options) == 1:
        return first
    shared: Any = first
    for other in options[1:]:
        shared = [
            a if a is b or (a is not None and a == b) else None
            for a, b in zip(shared, other, strict=True)
        ]
    # By index, since `_replace` would take as long as all the rest.
    shared[_STEP] = shared[_STEP] or _blur_steps(options)
    shared[_DEVICE] = shared[_DEVICE] or _presumed_gpu(options)
    # These hold if they do for any option.
    shared[_GPU_ONLY] = shared[_GPU_ONLY] is not False
    shared[_GUESS] = shared[_GUESS] or weakest(*map(_PRESUMED, options))
    facts = tuple.__new__(Facts, shared)
    # Whether it records a graph depends on whether it is an inference tensor.
    if facts.inference is None and any(map(_INFERENCE, options)):
        flag = None if facts.requires_grad else facts.requires_grad
        return facts._replace(requires_grad=flag, inference="perhaps")
    return facts


def _presumed_gpu(options: Sequence[Facts]) -> Device | None:
    """All that is presumed to be on a GPU is on the same one."""
    is_same = all(facts.device and facts.device.role == "on a gpu" for facts in options)
    return options[-1].device if is_same else None


def _blur_steps(options: Sequence[Facts]) -> Step | None:
    """A step that may lead wherever any of theirs does. It is shown as the last of them."""
    steps = [facts.step for facts in options if facts.step is not None]
    if len(steps) < len(options):
        return None
    last = steps[-1]
    inputs = tuple(Input(facts, sure=False) for facts in options)
    return Step(last.born, last.time, last.name, last.kind, last.place, inputs)
