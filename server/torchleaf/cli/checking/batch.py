"""Checks all the files of a job, on several cores if that pays."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing

from torchleaf.cli.checking.checker import Checker, Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.cli.console import Console

# Starting a worker takes about as long as checking this many files.
_FILES_PER_WORKER = 8
_SECONDS_WITHOUT_PROGRESS = 1.0


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def check_all(job: Job, cores: int) -> list[Outcome]:
    """In the order of the job's paths."""
    workers = min(cores, len(job.paths) // _FILES_PER_WORKER)
    if workers > 1:
        from torchleaf.cli.checking.workers import in_workers

        outcomes = in_workers(job, workers)
    else:
        outcomes = _in_this_process(job)
    with closing(outcomes):
        by_path = _collect(outcomes, job)
    return [by_path[path] for path in job.paths]


def _in_this_process(job: Job) -> Generator[Outcome, None, None]:
    with closing(Checker(job)) as checker:
        yield from map(checker, job.paths)


def _collect(outcomes: Generator[Outcome, None, None], job: Job) -> dict[str, Outcome]:
    done: dict[str, Outcome] = {}
    log, total = Console(sys.stderr), len(job.paths)
    deadline = time.monotonic() + _SECONDS_WITHOUT_PROGRESS
    with ExitStack() as stack:
        advance = None
        for outcome in outcomes:
            done[outcome.path] = outcome
            is_long = time.monotonic() > deadline and len(done) < total
            if advance is None and is_long and log.understands_escapes:
                from torchleaf.cli.checking.progress import progress_bar

                title = "Fixing" if job.fix else "Checking"
                advance = stack.enter_context(progress_bar(log, title, total))
            if advance is not None:
                advance(len(done))
    return done
