"""Runs a slice on a backend where it can run, and within the memory that it may take."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torchleaf.runtime.probe.slicing.rewriting import WATCH
from torchleaf.runtime.probe.slicing.slicer import Slice
from torchleaf.runtime.runner import Runner

Answer = dict[str, Any]

LARGEST_LIMIT = 1e9
_FIRST_MEMORY = 600
"""What a simulation with data may take before one without is tried: with torch, under 1 GB."""
_REAL = ("cuda", "mps", "xpu")
_MISSING_GPU = re.compile(r"invalid device ordinal (\d+)")
_MISSING_KIND = re.compile(r"(?:support for|compiled with) (mps|xpu)", re.IGNORECASE)
_NEEDS_LEAF = re.compile(r"flags of leaf|non-leaf|graph leaves|leaf Variable|that requires grad")


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    seconds: float = 60
    """For each run of the slice."""
    memory: int = 4096
    """In MB, on top of what loading torch takes."""
    args: tuple[str, ...] = ()
    """The script's own."""


class Attempts:
    def __init__(
        self, piece: Slice, runner: Runner, options: Options, cancelled: Callable[[], bool]
    ) -> None:
        self.piece, self.runner, self.options, self.cancelled = piece, runner, options, cancelled
        self.may_drop_data = options.backend in ("auto", "simulated")
        # What is read from a file has its data, whatever the backend.
        is_thrifty = self.may_drop_data and piece.folder is None
        first_memory = min(options.memory, _FIRST_MEMORY) if is_thrifty else options.memory
        self.why_simulated: str | None = None
        self.denials: list[Answer] = []
        """Of all the runs."""
        self.request: dict[str, Any] = {
            "body": piece.body,
            "path": piece.path,
            "watch": WATCH,
            "through_grad": piece.through_grad,
            "adds_backward": piece.adds_backward,
            "args": list(options.args),
            "folder": piece.folder,
            "named": list(piece.devices.kinds),
            "gpus": piece.devices.gpus,
            "environment": {},
            "rehearse": [],
            "backend": options.backend,
            "seconds": options.seconds,
            "memory": options.memory,
            "first_memory": first_memory,
            "on_gpu": None,
            "varied": None,
        }

    def run(self, **changes: object) -> Answer:
        answer = self.runner.attempt({**self.request, **changes}, self.cancelled)
        self.denials += answer.get("denials", ())
        return answer

    def settle(self, **changes: object) -> Answer:
        """Runs with changes that later runs keep."""
        self.request.update(changes)
        return self.run()

    def on_a_backend(self) -> Answer:
        """A fault of the machine is no answer, so `auto` goes on to the simulation."""
        backend, variables = self.options.backend, self.piece.devices.variables
        if variables and (backend == "auto" or backend in _REAL):
            # No real GPU may be touched before it is known which ones the script allows itself.
            rehearsal = self.run(backend="simulated-no-data", rehearse=list(variables))
            if "environment" not in rehearsal:
                self.why_simulated = "it is not known which GPU the script picks"
                return self.settle(backend="simulated")
            self.request["environment"] = rehearsal["environment"]
        answer = self.run()
        self.why_simulated = answer.get("why")
        if backend == "auto" and (answer.get("error") or {}).get("of_machine"):
            self.why_simulated = f"the GPU failed: {message_of(answer).partition('. ')[0]}"
            answer = self.settle(backend="simulated")
        # What the analysis could not work out, the run has shown.
        if answer.get("backend", "").startswith("simulated"):
            if match := _MISSING_GPU.search(message_of(answer)):
                answer = self.settle(backend=answer["backend"], gpus=max(8, int(match[1]) + 1))
            elif match := _MISSING_KIND.search(message_of(answer)):
                answer = self.settle(backend=answer["backend"], named=[match[1].lower()])
        return answer

    def within_memory(self) -> Answer:
        answer = self.on_a_backend()
        if answer.get("stopped") != "memory" or not self.may_drop_data:
            return answer
        without_data = self.settle(backend="simulated-no-data")
        needs_values = (without_data.get("error") or {}).get("ours")
        if needs_values and self.request["first_memory"] < self.options.memory:
            again = self.run(backend="simulated", first_memory=self.options.memory)
            if again.get("stopped") != "memory":
                self.request.update(backend="simulated", first_memory=self.options.memory)
                return again
        return without_data

    def varied(self, answer: Answer) -> Answer:
        """Runs again with stand-ins of other sizes and flags, unless the code rules those out."""
        varied = self.run(varied="all")
        is_new = message_of(varied) != message_of(answer)
        return (
            self.run(varied="sizes")
            if is_new and _NEEDS_LEAF.search(message_of(varied))
            else varied
        )

    def about_the_run(self, answer: Answer) -> Iterator[str]:
        named = self.request["named"]
        if self.why_simulated:
            why = self.why_simulated.partition("\n")[0].rstrip(".")
            yield f"It ran on the simulation, as {why}."
        if answer.get("backend", "").startswith("simulated") and named and "cuda" not in named:
            yield f"A simulated CUDA GPU takes the place of `{named[0]}`."
        for place in answer.get("missed_places", ()):
            yield f"The loop was stopped before it came to {place}; raise the time limit to go on."


def message_of(answer: Answer) -> str:
    return str((answer.get("error") or {}).get("message", ""))
