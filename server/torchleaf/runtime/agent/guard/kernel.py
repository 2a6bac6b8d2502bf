"""Has Linux's Landlock refuse the writes that Python never hears of, as those of HDF5 or OpenCV."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REMOVE_MAKE_AND_MOVE, _TRUNCATE = 1 << 1, 0b11_1111_1111 << 4, 1 << 14
_SYSTEM = ("/dev", "/dev/shm", "/proc")
"""GPU drivers and shared memory write here."""


def confine(folders: list[str]) -> None:
    """Holds for this thread and all that it starts. Does nothing where there is no Landlock."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)

    def call(*args: int | bytes | None) -> int:
        wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
        return int(libc.syscall(*wide))

    version = call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # The first forbids every move between folders.
        return
    rights = _WRITE_FILE | _REMOVE_MAKE_AND_MOVE | (_TRUNCATE if version > 2 else 0)
    rules = call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if rules < 0:
        return
    for path in filter(os.path.isdir, (*folders, *_SYSTEM)):
        allowed = os.open(path, os.O_PATH)
        call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, allowed), 0)
        os.close(allowed)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
