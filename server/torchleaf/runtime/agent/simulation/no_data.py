"""Runs operators with floating-point tensors on `meta` storage, which takes no memory.

Integer and 0-dim tensors keep their values until a tensor without values flows into them, since
lengths, indices and optimizers' step counts are read by the code that uses them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .labels import LABELS, real_device, storages_of
from .notes import StorageNotes
from .state import CPU, META, replace
from .unmodelled import NotModelledError

# Marks real storage that an operator should have written to, but had no values to write.
_STALE: StorageNotes[bool] = StorageNotes()
_READS_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


def lacks_values(tensor: torch.Tensor) -> bool:
    return real_device(tensor) == META or any(map(_STALE.get, storages_of(tensor)))


def needs_values(what: str) -> NotModelledError:
    return NotModelledError(f"{what} needs values, and the simulated GPUs are running without data")


def install() -> None:
    """Printing a tensor is too common to refuse: leave its values out."""
    show: Any = torch._tensor_str._str

    def show_shape(tensor: torch.Tensor, *, tensor_contents: str | None = None) -> Any:
        if tensor_contents is None and lacks_values(tensor):
            tensor_contents = f"..., size={tuple(tensor.shape)}"
        return show(tensor, tensor_contents=tensor_contents)

    replace(torch._tensor_str, _str=show_shape)


def run(
    func: Any,
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    operands: list[torch.Tensor],
    written: list[torch.Tensor],
) -> Any:
    if not any(map(lacks_values, operands)):
        if written or (func.is_view and name != "lift_fresh"):
            return func(*args, **kwargs)
        if not operands and "device" in kwargs:
            # Ask for the shape and dtype first: the real tensor may not fit in memory.
            empty = func(*args, **{**kwargs, "device": META})
            if _takes_no_memory(empty):
                return empty
        return tree_map_only(
            torch.Tensor, lambda t: _on_meta(t) if _takes_no_memory(t) else t, func(*args, **kwargs)
        )
    if func.is_view:
        return func(*args, **kwargs)

    if name == "set_" and len(args) > 1 and isinstance(args[1], torch.UntypedStorage):
        return func(args[0], _storage_on_meta(args[1]), *args[2:], **kwargs)
    if name == "_pack_padded_sequence":
        return _pack(func, *args)
    if "device" in kwargs:
        kwargs = {**kwargs, "device": META}
    # A mask with values decides the shape of the result, so indices stay as they are.
    if name != "index" or not lacks_values(args[0]):
        args, kwargs = tree_map_only(torch.Tensor, _on_meta, (args, kwargs))
    try:
        result = func(*args, **kwargs)
    except (RuntimeError, NotImplementedError) as error:
        if isinstance(error, NotImplementedError) or any(t in func.tags for t in _READS_VALUES):
            raise needs_values("`.item()`" if name == "_local_scalar_dense" else name) from None
        raise
    for target in written:
        if real_device(target) != META:
            for storage in storages_of(target):
                _STALE.set(storage, True)
    return written[0] if len(written) == 1 and isinstance(result, torch.Tensor) else result


def _pack(func: Any, padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
    """The batch sizes come from the lengths alone, so pack one real number for each step."""
    steps, batch_sizes = func(torch.empty(padded.shape[:2]), lengths, batch_first)
    return padded.new_empty((len(steps), *padded.shape[2:])), batch_sizes


def _takes_no_memory(tensor: torch.Tensor) -> bool:
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.dim() > 0


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if real_device(tensor) == META else torch.empty_like(tensor, device=META)


def _storage_on_meta(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Drops the values that `torch.load` has read."""
    if storage.device == META:
        return storage
    empty = torch.empty(storage.nbytes(), dtype=torch.uint8, device=META).untyped_storage()
    LABELS.set(empty, LABELS.get(storage) or CPU)
    return empty
