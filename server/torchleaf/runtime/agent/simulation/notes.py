"""Facts about storages, kept for as long as the storage lives.

An attribute on the storage would be simpler, but with older versions of torch the garbage
collector wipes the attributes of a storage that a tensor still uses.
"""

from __future__ import annotations

from typing import Generic, TypeVar

import torch
from torch.multiprocessing.reductions import StorageWeakRef

T = TypeVar("T")
_FIRST_SWEEP = 1024


class StorageNotes(Generic[T]):
    def __init__(self) -> None:
        # The weak reference keeps the address, which is the key, from being used again.
        self._notes: dict[int, tuple[T, StorageWeakRef]] = {}
        self._sweep_at = _FIRST_SWEEP

    def get(self, storage: torch.UntypedStorage) -> T | None:
        note = self._notes.get(storage._cdata)
        return None if note is None else note[0]

    def set(self, storage: torch.UntypedStorage, value: T) -> None:
        self._notes[storage._cdata] = value, StorageWeakRef(storage)
        if len(self._notes) > self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        for address, (_, reference) in self._notes.copy().items():
            if reference.expired():
                self._notes.pop(address, None)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._notes))
