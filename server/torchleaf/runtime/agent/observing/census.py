"""Lists the models and their parameters, with all that was seen of each, as JSON data."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch

from . import flows, passes, sites, steps
from .ledger import Holder, Leaf, ledger
from .values import describe, fingerprint

Module = torch.nn.Module
_WRAPPERS = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
}
_MOVES = {"to", "cuda", "type", "type_as", "float", "double", "half"}
_OWN = set(vars(Module())) | {"_flat_weights"}
_LONGEST_CONTAINER = 1000


def take(is_final: bool) -> dict[str, Any]:
    holders = [*ledger.holders.values()]
    for holder in holders:
        steps.held(holder)
    modules = {id(module): module for module, _ in ledger.modules.items()}
    children = {id(child) for module in modules.values() for child in _children(module)}
    registered = {id(one) for key in children for one in _parameters(modules.get(key))}
    strays = {key: [*_strays(module, registered)] for key, module in modules.items()}
    inner = children | {id(owner) for found in strays.values() for *_, owner in found}
    models = []
    listed: set[int] = set()
    for module in modules.values():
        if id(module) in inner:
            continue
        model = _model(module, strays, holders)
        if keys := {row["key"] for row in model["parameters"]} - listed:
            models.append(model)
            listed |= keys
    loose = [
        _row("", tensor, holders)
        for tensor, leaf in ledger.leaves.items()
        if id(tensor) not in listed and (leaf.holders or leaf.latest)
    ]
    return {
        "models": models,
        "tensors": loose,
        "optimizers": [*map(_optimizer, holders)],
        "signs": [*_signs(is_final), *_module_signs(modules)],
        "shapes": [*ledger.shapes.items()],
        "passes": ledger.passes,
        "rounds": ledger.rounds,
        "last_cut": ledger.last_cut,
        "has_scaler": ledger.has_scaler,
    }


def _children(module: Module) -> list[Module]:
    return [child for child in dict(module._modules.items()).values() if child is not None]


def _parameters(module: Module | None) -> list[Any]:
    return [] if module is None else [one for _, one in module._parameters.items()]


def _strays(module: Module, registered: set[int]) -> Iterator[tuple[str, Any, str, Any]]:
    """What is trainable, and not among `parameters()`: its name, the tensor, why, and its layer."""
    own = {id(one) for one in _parameters(module)}
    _, born = ledger.modules.get(module) or (None, 0)
    for name, value in [*vars(module).items()]:
        if name in _OWN:
            continue
        if isinstance(value, torch.Tensor) and value.requires_grad:
            flow = flows.flow_of(value)
            if value.is_leaf:
                yield name, value, "plain", None
            elif flow.made and flow.made.reason in _MOVES:
                source = _source(value)
                if isinstance(source, torch.nn.Parameter) and id(source) not in registered | own:
                    ledger.leaf(source).made = flow.made.site
                    yield name, source, "moved", None
        elif isinstance(value, (list, tuple, dict)) and len(value) <= _LONGEST_CONTAINER:
            for key, item in [*value.items()] if isinstance(value, dict) else enumerate(value):
                if isinstance(item, torch.nn.Parameter):
                    found = [(f"{name}.{key}", item)]
                elif isinstance(item, Module) and item is not module:
                    found = [*item.named_parameters(f"{name}.{key}")]
                else:
                    continue
                for path, tensor in found:
                    # What is older than the module is only referred to, and hidden on purpose.
                    if tensor.requires_grad and ledger.leaf(tensor).born > born:
                        yield path, tensor, "container", item


def _source(copy: torch.Tensor) -> Any:
    node: Any = copy.grad_fn
    while node.name() == "ToCopyBackward0":
        node = node.next_functions[0][0]
    return getattr(node, "variable", None)


def _model(module: Module, strays: dict[int, list[Any]], holders: list[Holder]) -> dict[str, Any]:
    is_strict = getattr(module, "_is_accelerate_prepared", False)
    while inner := _WRAPPERS.get(type(module).__name__):
        is_strict |= not getattr(module, "find_unused_parameters", True)
        module = getattr(module, inner)
    rows = {id(one): _row(name, one, holders) for name, one in module.named_parameters()}
    for prefix, part in module.named_modules():
        for name, tensor, why, _ in strays.get(id(part), ()):
            if id(tensor) not in rows:
                row = _row(f"{prefix}.{name}".lstrip("."), tensor, holders)
                rows[id(tensor)] = {**row, "stray": why}
    code = getattr(getattr(module, "training_step", None), "__code__", None)
    return {
        "name": type(module).__name__,
        "made": (ledger.modules.get(module) or [None])[0],
        "is_strict": is_strict,
        "training_step": code and sites.start_of(code),
        "parameters": [*rows.values()],
    }


def _row(name: str, tensor: torch.Tensor, holders: list[Holder]) -> dict[str, Any]:
    leaf = ledger.leaf(tensor)
    facts = {key: value for key, value in vars(leaf).items() if key not in ("holders", "bit")}
    return {
        **facts,
        "key": id(tensor),
        "name": name,
        "tensor": describe(tensor),
        "requires_grad": leaf.was_trainable if leaf.is_whole is not None else tensor.requires_grad,
        "holders": [holders.index(holder) for holder in leaf.holders],
        "order": leaf.bit.bit_length(),
        "has_changed": _has_changed(tensor, leaf),
    }


def _has_changed(tensor: torch.Tensor, leaf: Leaf) -> bool | None:
    if leaf.is_whole is None:
        return False
    if leaf.before is None:
        return None
    leaf.has_changed = leaf.has_changed or fingerprint(tensor, leaf.is_whole) != leaf.before
    return leaf.has_changed


def _optimizer(holder: Holder) -> dict[str, Any]:
    groups = getattr(holder.optimizer, "param_groups", ())
    return {
        "name": type(holder.optimizer).__name__,
        "made": holder.made,
        "born": holder.born,
        "steps": holder.steps,
        "skipped": holder.skipped,
        "clears": holder.clears,
        "is_outrun": len(holder.idle_rates) > 1,
        "has_closure": holder.has_closure,
        "is_scheduled": len(holder.rates) > 1 or any("initial_lr" in group for group in groups),
        "rate": max(holder.rates, default=None),
    }


def _signs(is_final: bool) -> Iterator[dict[str, Any]]:
    for (kind, site), sign in [*ledger.signs.items()]:
        if kind != "accumulated" or site not in passes.differentiated:
            yield sign
    for owner, (name, site) in ledger.flags.items():
        is_module = isinstance(owner, Module)
        if any(one.requires_grad for one in (owner.parameters() if is_module else [owner])):
            yield {"kind": "flag", "site": site, "name": name, "is_module": is_module}
    if is_final and _stored():
        gc.collect()
        yield from ({"kind": "stored", "site": site} for site in _stored())


def _stored() -> list[sites.Site]:
    """The places all of whose losses still live."""
    alive = Counter(site for site, _ in passes.losses.notes())
    return [site for site, count in alive.items() if count == passes.loss_counts[site] > 2]


def _module_signs(modules: dict[int, Module]) -> Iterator[dict[str, Any]]:
    for module in modules.values():
        for name, value in [*vars(module).items()]:
            cause, source = ledger.lookalikes.get(value) or (None, None)
            if cause and not value.requires_grad and not (source and source.attribute):
                yield {"kind": cause.reason, "site": cause.site, "name": name}
