"""Streams and events. Every kernel has finished when it returns, so they never wait."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from .state import GPUS, front_for, gpu, machine, replace, resolve, thread
from .unmodelled import not_modelled


def _gpu(device: Any) -> torch.device:
    return gpu() if device is None else resolve(device)


class Event:
    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self.device: torch.device | None = None
        self._timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self.device = (stream or _current_stream()).device
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds of CPU time, which say nothing about a GPU's speed."""
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: Stream | None = None) -> None:
        pass


class Stream:
    _ids = itertools.count()

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = _gpu(device)
        self.device_index = self.device.index
        self.priority = priority
        self.stream_id = next(self._ids)
        self._outer: list[tuple[int, Stream]] = []

    @property
    def cuda_stream(self) -> int:
        raise not_modelled("handing a stream to another library")

    def __enter__(self) -> Stream:
        self._outer.append((thread.gpu_index, _current_stream(self.device)))
        _set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        index, stream = self._outer.pop()
        _set_stream(stream)
        thread.gpu_index = index

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        pass

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass


_defaults: dict[torch.device, Stream] = {}


class _Selected(threading.local):
    def __init__(self) -> None:
        self.streams = dict(_defaults)


_selected = _Selected()


def _current_stream(device: Any = None) -> Stream:
    return _selected.streams[_gpu(device)]


def _set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _selected.streams[stream.device] = stream
        thread.gpu_index = stream.device_index


def _record_stream(tensor: torch.Tensor, stream: Stream) -> None:
    if not tensor.is_cuda:
        raise NotImplementedError("Could not run 'aten::record_stream' with a CPU tensor")


def _generic(native: type, on_gpu: Callable[..., object], kind: type) -> type:
    """`torch.Stream` and `torch.Event` serve any device, by default the current GPU."""

    def create(device: Any = None, **options: Any) -> object:
        target = _gpu(device)
        return on_gpu(target, **options) if target.type == "cuda" else native(target, **options)

    return front_for(native, create, kind)


def install() -> None:
    _defaults.update((device, Stream(device)) for device in GPUS[: machine.gpus])
    _selected.streams.update(_defaults)
    replace(
        torch,
        Stream=_generic(torch.Stream, Stream, Stream),
        Event=_generic(torch.Event, lambda device, **options: Event(**options), Event),
    )
    replace(torch.Tensor, record_stream=_record_stream)
    replace(
        torch.cuda,
        Stream=Stream,
        Event=Event,
        default_stream=lambda device=None: _defaults[_gpu(device)],
    )
    for module in (torch.cuda, torch.accelerator):
        replace(module, current_stream=_current_stream, set_stream=_set_stream)
