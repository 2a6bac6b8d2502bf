"""Checks all the files of a job, on several cores if that pays."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing, suppress

from torchleaf.cli.checking.job import Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.cli.checking.project import Project
from torchleaf.cli.console import Console
from torchleaf.lsp.collector import take_over
from torchleaf.project.files import is_notebook
from torchleaf.source.limits import LARGE_FILE

# Starting a worker takes about as long as checking this many files.
_FILES_PER_WORKER = 8
_SECONDS_WITHOUT_PROGRESS = 1.0


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def check_all(job: Job, cores: int) -> list[Outcome]:
    """In the order of the job's paths."""
    with closing(Project(job)) as project:
        by_path = {path: outcome for path in job.paths if (outcome := project.recall(path))}
        if due := [path for path in job.paths if path not in by_path]:
            with closing(_checked(project, due, cores)) as outcomes:
                by_path |= _collect(outcomes, job, len(due))
    return [by_path[path] for path in job.paths]


def _checked(project: Project, paths: list[str], cores: int) -> Generator[Outcome, None, None]:
    workers = min(cores, len(paths) // _FILES_PER_WORKER)
    # The system may kill a process that fills its memory, and that must not end the whole run.
    if workers > 1 or (len(paths) > 1 and any(map(_is_large, paths))):
        from torchleaf.cli.checking.workers import in_workers

        yield from in_workers(project.job, paths, max(workers, 1))
    else:
        from torchleaf.cli.checking.checker import Checker

        take_over()
        yield from map(Checker(project), paths)


def _is_large(path: str) -> bool:
    with suppress(OSError):
        return not is_notebook(path) and os.path.getsize(path) > LARGE_FILE
    return False


def _collect(outcomes: Iterable[Outcome], job: Job, total: int) -> dict[str, Outcome]:
    done: dict[str, Outcome] = {}
    log = Console(sys.stderr)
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
