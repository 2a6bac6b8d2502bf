"""Each GPU has a random stream of its own, which gives other values than the CPU's."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .state import GPUS, front_for, machine, replace, resolve

_CpuGenerator = torch.Generator
# Mixed into a GPU's seed. Mersenne Twister reads only the low 32 bits.
_SEED_MASK = 0x9E3779B9
_borrowing = threading.RLock()


class _GpuGenerator(_CpuGenerator):
    _device: torch.device

    def __new__(cls, device: torch.device) -> Any:
        generator = super().__new__(cls)
        generator._device = device
        return generator.manual_seed(_CpuGenerator().initial_seed())

    def __init__(self, device: torch.device) -> None:
        """The native class does all its work in `__new__`."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    def manual_seed(self, seed: int) -> Any:
        return super().manual_seed(seed ^ _SEED_MASK)

    def initial_seed(self) -> int:
        return super().initial_seed() ^ _SEED_MASK

    def seed(self) -> int:
        return super().seed() ^ _SEED_MASK

    def clone_state(self) -> Any:
        return _GpuGenerator(self._device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _GpuGenerator, (self._device,), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


def _new_generator(device: Any = "cpu") -> torch.Generator:
    target = resolve(device)
    return _GpuGenerator(target) if target.type == "cuda" else _CpuGenerator(target)


_defaults = tuple(_GpuGenerator(device) for device in GPUS)


@contextmanager
def drawing_on(device: torch.device) -> Iterator[None]:
    """Lend the CPU generator a GPU's state: many kernels take no `generator` argument."""
    cpu, own = torch.default_generator, _defaults[device.index]
    with _borrowing:
        saved = cpu.get_state()
        cpu.set_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(cpu.get_state())
            cpu.set_state(saved)


def check_generator(generator: torch.Generator | None, device: torch.device) -> None:
    if generator is not None and device.type not in ("meta", generator.device.type):
        raise RuntimeError(
            f"Expected a '{device.type}' device type for generator "
            f"but found '{generator.device.type}'"
        )


def install() -> None:
    replace(torch, Generator=front_for(_CpuGenerator, _new_generator))
    replace(torch.cuda, default_generators=_defaults[: machine.gpus])
    # `torch.manual_seed` may have been called already.
    for generator in _defaults:
        generator.manual_seed(torch.initial_seed())
