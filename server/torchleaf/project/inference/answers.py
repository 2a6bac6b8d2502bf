"""Keeps jedi's answers, and fetches the missing ones: at once, or in the background."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torchleaf.project.disk import Disk, View
from torchleaf.project.inference.process import Answer, JediProcess
from torchleaf.project.inference.questions import AboutExpression, AboutName, Question

IDLE_SECONDS = 60.0
"""A server with no question for this long ends jedi's process, and gets its memory back."""
_SHORTEST_PAUSE_SECONDS = 0.5
_MOST_DOUBLINGS = 5


class Asker(NamedTuple):
    """One analysis."""

    key: str
    """The real path of its source."""
    path: str
    """As its source spells it."""
    view: View


@dataclass
class _Pending:
    question: Question
    askers: dict[str, Asker] = field(default_factory=dict)
    failures: int = 0
    due: float = 0.0
    """After a failure, the time of the next try."""


class Answers:
    """A server keeps no failure as an answer: the question waits, and is asked again."""

    def __init__(
        self,
        disk: Disk,
        on_answer: Callable[[set[str]], None] | None,
        on_failure: Callable[[str], None],
    ) -> None:
        self._disk = disk
        self._on_answer = on_answer
        self._on_failure = on_failure
        self._told: set[str] = set()
        self._process = JediProcess()
        self._changed = threading.Condition(disk.lock)
        self._names: dict[object, Answer] = {}
        # By the analysed path, since an edit to anything that it read may change them.
        self._expressions: dict[str, dict[object, Answer]] = {}
        self._pending: dict[object, _Pending] = {}
        self._worker: threading.Thread | None = None
        self._closed = False

    def get(self, question: Question, asker: Asker) -> Answer | None:
        """None while it is being fetched in the background."""
        with self._changed:
            answer = self._kept(question, asker).get(question.key)
            if answer is None and self._on_answer is not None:
                self._enqueue(question, asker, self._on_answer)
                return None
        if answer is None:
            answer = self._fetch(question)
            with self._changed:
                self._kept(question, asker)[question.key] = answer
        if answer.has_failed:
            self._on_failure(_describe(answer))
        asker.view.look_at(answer.looked_at)
        return answer

    @property
    def is_busy(self) -> bool:
        with self._changed:
            return any(not pending.failures for pending in self._pending.values())

    def carry_over(self, asker: Asker) -> None:
        """Makes a new analysis depend on what the answers kept for its path depend on."""
        with self._changed:
            for answer in self._expressions.get(asker.key, {}).values():
                asker.view.look_at(answer.looked_at)

    def forget(self, key: str) -> None:
        """Drops what one analysed path was told about expressions."""
        with self._changed:
            self._expressions.pop(key, None)

    def withdraw(self, key: str, for_good: bool = False) -> None:
        """Also drops the path's waiting questions about expressions, as its text is gone.

        `for_good` drops those about names too.
        """
        with self._changed:
            self.forget(key)
            for name, pending in list(self._pending.items()):
                is_void = for_good or isinstance(pending.question, AboutExpression)
                if is_void and key in pending.askers:
                    del pending.askers[key]
                    if not pending.askers:
                        del self._pending[name]

    def clear(self) -> None:
        with self._changed:
            self._names.clear()
            self._expressions.clear()
            self._pending.clear()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._pending.clear()
            self._changed.notify()
        self._process.close()

    def _kept(self, question: Question, asker: Asker) -> dict[object, Answer]:
        if isinstance(question, AboutName):
            return self._names
        return self._expressions.setdefault(asker.key, {})

    def _fetch(self, question: Question) -> Answer:
        request = question.request()
        if isinstance(question, AboutExpression):
            with self._changed:
                buffers = self._disk.buffers.items()
                request["buffers"] = {path: b.text for path, b in buffers if path.endswith(".py")}
        return self._process.ask(request)

    def _enqueue(
        self, question: Question, asker: Asker, on_answer: Callable[[set[str]], None]
    ) -> None:
        if self._closed:
            return
        self._pending.setdefault(question.key, _Pending(question)).askers[asker.key] = asker
        if self._worker is None or not self._worker.is_alive():
            self._worker = threading.Thread(
                target=self._work, args=[on_answer], name="torchleaf-jedi", daemon=True
            )
            self._worker.start()
        self._changed.notify()

    def _work(self, on_answer: Callable[[set[str]], None]) -> None:
        while (pending := self._next()) is not None:
            question, version, start = pending.question, self._disk.version, time.monotonic()
            answer = self._fetch(question)
            if answer.has_failed:
                self._put_off(pending, answer, time.monotonic() - start)
                continue
            if pending.failures:
                self._told.clear()
            with self._changed:
                if answer.looked_at and version != self._disk.version:
                    continue  # It may have read an old text. The question is still waiting.
                waiting = self._pending.pop(question.key, None)
                askers = list(waiting.askers.values()) if waiting else []
                for asker in askers:
                    self._kept(question, asker)[question.key] = answer
                    asker.view.look_at(answer.looked_at)
                if askers and answer.typed is not None:
                    on_answer({asker.path for asker in askers})

    def _put_off(self, pending: _Pending, answer: Answer, seconds: float) -> None:
        """The pause grows with what a try costs, so that a hang does not keep a core busy."""
        pause = max(seconds, _SHORTEST_PAUSE_SECONDS) * 2 ** min(pending.failures, _MOST_DOUBLINGS)
        pending.failures, pending.due = pending.failures + 1, time.monotonic() + pause
        if not self._closed and answer.failure not in self._told:
            self._told.add(answer.failure)
            self._on_failure(f"{_describe(answer)}; it will be tried again")

    def _next(self) -> _Pending | None:
        """None when it is time for this thread to end."""
        with self._changed:
            while self._changed.wait_for(lambda: self._pending or self._closed, IDLE_SECONDS):
                if self._closed:
                    break
                now = time.monotonic()
                if due := [pending for pending in self._pending.values() if pending.due <= now]:
                    return min(due, key=self._rank)
                self._changed.wait(min(pending.due for pending in self._pending.values()) - now)
            self._worker = None
            self._process.stop()
            return None

    def _rank(self, pending: _Pending) -> tuple[bool, int, bool]:
        # Open files come first, and names, whose answers outlast the next keystroke.
        is_closed = self._disk.buffers.keys().isdisjoint(pending.askers)
        return is_closed, pending.failures, not isinstance(pending.question, AboutName)


def _describe(answer: Answer) -> str:
    return f"some types are unknown, which may hide mistakes: jedi's process {answer.failure}"
