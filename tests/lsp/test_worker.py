"""The order in which the worker takes jobs."""

import asyncio
import threading

import pytest

from tests.lsp.editor import PATIENCE
from torchleaf.lsp.worker import Priority, Worker


async def order_of(waiting, analysing=None, cancel=False):
    """What gets done when jobs, as (priority, document), arrive during a long one."""
    worker, done = Worker(), []
    started, go = threading.Event(), threading.Event()

    def long_job():
        started.set()
        go.wait(PATIENCE)
        worker.give_way(analysing)
        done.append("long")

    long = worker.submit(Priority.FIX, long_job)
    started.wait(PATIENCE)
    for priority, document in waiting:
        worker.submit(priority, lambda name=priority.name: done.append(name), document)
    if cancel:
        long.cancel()
        await asyncio.sleep(0)
    last = worker.submit(Priority.IDLE, done.copy)
    go.set()
    return await last


async def test_a_long_job_starts_again_after_the_more_urgent_ones():
    waiting = [(priority, "a") for priority in reversed(Priority) if priority <= Priority.FIX]
    assert await order_of(waiting) == ["CHANGE", "AT_ONCE", "ANSWER", "DIAGNOSE", "long", "FIX"]


async def test_a_quick_answer_is_given_in_the_middle_of_an_analysis():
    assert await order_of([(Priority.AT_ONCE, "a")], "a") == ["AT_ONCE", "long"]


@pytest.mark.parametrize(
    ("priority", "document", "analysing", "gives_way"),
    [
        (Priority.CHANGE, "a", "a", True),
        (Priority.CHANGE, "b", "a", True),
        (Priority.CHANGE, None, None, False),
        (Priority.ANSWER, "a", "a", False),
        (Priority.ANSWER, "b", "a", True),
        (Priority.DIAGNOSE, None, "a", False),
        (Priority.DIAGNOSE, None, None, True),
    ],
)
async def test_it_gives_way_only_where_that_helps(priority, document, analysing, gives_way):
    done = await order_of([(priority, document)], analysing)
    assert done == ([priority.name, "long"] if gives_way else ["long", priority.name])


async def test_a_cancelled_job_stops_unless_its_analysis_is_needed_anyway():
    assert await order_of([], cancel=True) == []
    assert await order_of([], analysing="a", cancel=True) == ["long"]
