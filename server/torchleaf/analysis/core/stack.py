"""Room on Python's stack for the interpreter, which recurses deeply."""

from __future__ import annotations

import sys
from collections.abc import Callable

from torchleaf.analysis import limits

_FRAME_WORDS = 2**17


def with_deep_stack(run: Callable[[], None]) -> None:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.RECURSION_LIMIT))
    _from_a_huge_frame(run)


def _from_a_huge_frame(run: Callable[[], None]) -> None:
    """CPython keeps frames in 16 kB chunks, and maps and unmaps one on each call across an edge.

    That took a tenth of the time. A frame just past a power of two gets a chunk of twice its size,
    whose other half then holds all the frames above it.
    """
    run()


_from_a_huge_frame.__code__ = _from_a_huge_frame.__code__.replace(co_stacksize=_FRAME_WORDS)
