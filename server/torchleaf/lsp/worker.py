"""The one thread on which everything is analysed."""

from __future__ import annotations

import asyncio
import heapq
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from enum import IntEnum
from itertools import count
from typing import Any, Literal, NamedTuple, TypeVar

T = TypeVar("T")

# The interpreter recurses deeply. Only the part that is used takes memory.
_STACK_BYTES = 128 << 20


class Priority(IntEnum):
    """The most urgent first. Changes lead, so that every other job sees all that came before it."""

    CHANGE = 0
    AT_ONCE = 1
    """Runs in the middle of a longer job, which then goes on. It must not disturb that job."""
    ANSWER = 2
    DIAGNOSE = 3
    FIX = 4
    IDLE = 5


class Superseded(Exception):
    """The text that a job was for has changed, or nobody waits for the job any more."""


class Postponed(BaseException):
    """The job starts again after a more urgent one. It is no error, so nothing may contain it."""


class _Job(NamedTuple):
    priority: Priority
    order: int
    document: str | None
    work: Callable[[], Any]
    future: Future[Any]
    """It is never marked as running, so that it can be cancelled until it is done."""


class Worker:
    def __init__(self) -> None:
        self._waiting: list[_Job] = []
        self._running: _Job
        self._cleared: str | Literal[False] | None = False
        """The argument for which `give_way` found no reason, until a job comes or goes."""
        self._order = count()
        self._arrived = threading.Condition()
        usual = threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._work, name="analysis", daemon=True).start()
        threading.stack_size(usual)

    def submit(
        self, priority: Priority, work: Callable[[], T], document: str | None = None
    ) -> asyncio.Future[T]:
        """`document` is the one that the user has edited, or asks about.

        Work that calls `give_way`, as every analysis does, must be safe to start again.
        """
        future: Future[T] = Future()
        future.add_done_callback(lambda _: self._look_again())
        self._enqueue(_Job(priority, next(self._order), document, work, future))
        return asyncio.wrap_future(future)

    def give_way(self, analysing: str | None = None) -> None:
        """For a long job to call between steps. Raises Postponed, or Superseded if cancelled.

        `analysing` is a document that nothing can be said of until the present step is done.
        """
        if analysing == self._cleared:  # The interpreter asks thousands of times.
            return
        running = self._running
        while running.priority > Priority.AT_ONCE and (inner := self._take_at_once()):
            self._running, self._cleared = inner, False
            self._run(inner)
            self._running = running
        self._cleared = analysing
        # Whoever asked, that document's analysis is still needed.
        if analysing is None and running.future.cancelled():
            raise Superseded
        with self._arrived:
            urgent = [job for job in self._waiting if job.priority < running.priority]
            if urgent and urgent[0].priority is Priority.AT_ONCE:  # It has only just come.
                self._look_again()
                return
        if any(_cannot_wait(job, analysing) for job in urgent):
            raise Postponed

    def _look_again(self) -> None:
        self._cleared = False

    def _enqueue(self, job: _Job) -> None:
        with self._arrived:
            heapq.heappush(self._waiting, job)
            self._look_again()
            self._arrived.notify()

    def _take(self) -> _Job:
        with self._arrived:
            self._arrived.wait_for(lambda: self._waiting)
            return heapq.heappop(self._waiting)

    def _take_at_once(self) -> _Job | None:
        with self._arrived:
            is_next = self._waiting and self._waiting[0].priority is Priority.AT_ONCE
            return heapq.heappop(self._waiting) if is_next else None

    def _work(self) -> None:
        while True:
            self._running = self._take()
            self._look_again()
            self._run(self._running)
            del self._running  # It may hold a whole analysis.

    def _run(self, job: _Job) -> None:
        if job.future.cancelled():
            return
        with suppress(InvalidStateError):  # It was cancelled meanwhile.
            try:
                result = job.work()
            except Postponed:
                self._enqueue(job)
            except Exception as error:
                job.future.set_exception(error)
            else:
                job.future.set_result(result)


def _cannot_wait(job: _Job, analysing: str | None) -> bool:
    if job.future.cancelled():
        return False
    if job.priority is Priority.CHANGE:
        # Other changes, such as types from jedi, may keep coming: no long job would ever end.
        return job.document is not None
    return analysing is None or job.document not in (None, analysing)
