"""Reads programs from files, and writes fixed ones back without losing anything."""

from __future__ import annotations

import codecs
import os
import re
import stat
import tokenize
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from torchleaf.source import limits
from torchleaf.source.errors import SourceError
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Source

_CONTROL = rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]"
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CHANGED = "not fixed: the file changed after it was read"


class SourceFile(NamedTuple):
    """A program, and what it takes to write its next version in the same way."""

    source: Source
    data: bytes
    encoding: str
    """A codec's name: "utf-8-sig" if there is a byte order mark."""

    def encode(self, fixed: Source) -> bytes:
        """The bytes for a later version of `source`. Raises SourceError if they would do harm."""
        if fixed.text == self.source.text:
            return self.data
        if _parses_worse(self.source, fixed):
            raise SourceError("not fixed: the new text would have a syntax error")
        old, new = self.data.decode(self.encoding), fixed.text
        if isinstance(self.source, Notebook) and isinstance(fixed, Notebook):
            from torchleaf.source.ipynb import write_notebook

            new = write_notebook(old, self.source, fixed)
        # Some codecs have two spellings for one character, and would change untouched lines.
        with suppress(UnicodeError):
            if old.encode(self.encoding) == self.data:
                return new.encode(self.encoding)
        raise SourceError(f"not fixed: the text cannot be written faithfully in {self.encoding}")

    def write(self, fixed: Source) -> None:
        """Replaces the file in one step, or raises SourceError and leaves it as it was."""
        data = self.encode(fixed)
        if data != self.data:
            try:
                _replace(os.path.realpath(self.source.path), self.data, data)
            except OSError as error:
                raise SourceError(f"not fixed: {describe_os_error(error)}") from None


def read_file(path: str | os.PathLike[str]) -> SourceFile:
    """Raises SourceError if the path holds no program that can be read."""
    path = os.fspath(path)
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise SourceError("is a folder, not a file")
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe could wait for ever.
            raise SourceError("is a pipe, socket or device, not a regular file")
        _check_size(path, status.st_size)
        with open(path, "rb") as file:
            return read_bytes(path, file.read())
    except OSError as error:
        raise SourceError(describe_os_error(error)) from None
    except ValueError:
        raise SourceError("is not a valid path") from None


def read_bytes(path: str, data: bytes) -> SourceFile:
    """`path` only names the program, and tells whether it is a notebook."""
    _check_size(path, len(data))
    if data.startswith(b"version https://git-lfs.github.com/spec/"):
        raise SourceError("is a Git LFS pointer; run `git lfs pull` to get the file")
    if data.startswith(_WIDE_MARKS):
        raise SourceError("is in UTF-16 or UTF-32, which Python does not read; save it as UTF-8")
    # One stray NUL is a slip in a program, and costs only its line.
    if b"\0" in data and len(re.findall(_CONTROL, data[:8192])) > 1:
        raise SourceError("is a binary file")
    encoding = _encoding(path, data)
    text = _decode(data, encoding)
    if is_notebook(path):
        from torchleaf.source.ipynb import read_notebook

        return SourceFile(read_notebook(path, text), data, encoding)
    return SourceFile(Source(path, text), data, encoding)


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or type(error).__name__
    return cause[0].lower() + cause[1:]


def _limit(path: str) -> tuple[int, str]:
    if is_notebook(path):
        return limits.MAX_NOTEBOOK_BYTES, limits.NOTEBOOK_TOO_LARGE
    return limits.MAX_CODE_BYTES, limits.CODE_TOO_LARGE


def _check_size(path: str, size: int) -> None:
    limit, message = _limit(path)
    if size > limit:
        raise SourceError(message)


def _encoding(path: str, data: bytes) -> str:
    if is_notebook(path) or data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    # Bytes that are not ASCII cannot be part of the name, and `_decode` reports them by line.
    lines = (line.decode("ascii", "ignore").encode() for line in data[:8192].splitlines(True))
    try:
        return tokenize.detect_encoding(lines.__next__)[0]
    except SyntaxError as error:
        raise SourceError(f"declares the unknown encoding {error.msg.split()[-1]!r}") from None


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise SourceError(f"declares the unknown encoding {encoding!r}") from None
    except ValueError as error:
        if b"\0" in data:
            raise SourceError("is a binary file") from None
        line = len((data[: getattr(error, "start", 0)] + b".").splitlines())
        name = encoding.removesuffix("-sig")
        raise SourceError(f"is not valid {name} text, from line {line}") from None


def _parses_worse(old: Source, new: Source) -> bool:
    def mistakes(source: Source) -> Counter[str]:
        return Counter(source.span(node).text for node in source.parsed.skipped)

    if mistakes(new) - mistakes(old):
        return True
    pairs = ((before.text, after.text) for before, after in zip(old.parts, new.parts, strict=True))
    return any(a != b and not limits.compiles(b) and limits.compiles(a) for a, b in pairs)


def _replace(path: str, old: bytes, new: bytes) -> None:
    import tempfile

    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise SourceError(_CHANGED)
    # Renaming needs only the folder's permission, so the file's own must be asked for.
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise SourceError("not fixed: the file is read-only")
    # Renaming would part it from its other names, and writing in place is not atomic.
    if status.st_nlink > 1:
        raise SourceError("not fixed: the file has other hard links")
    handle, temporary = tempfile.mkstemp(".tmp", ".torchleaf-", os.path.dirname(path))
    try:
        with open(handle, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(handle)
        _copy_metadata(path, temporary, status)
        with open(path, "rb") as current:
            if current.read(len(old) + 1) != old:
                raise SourceError(_CHANGED)
        _rename(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _rename(temporary: str, path: str) -> None:
    try:
        os.replace(temporary, path)
    except PermissionError:
        if os.name != "nt":
            raise
        # Windows says "access is denied", though the file has just been found to be writable.
        raise SourceError("not fixed: another program has it open; close it there") from None


def _copy_metadata(path: str, temporary: str, status: os.stat_result) -> None:
    import shutil

    if hasattr(os, "chown"):
        # Only root may give a file away, but a member of its group can keep the group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(temporary, owner, group)
    # A new file takes on its folder's default ACL, which copying the mode would put in force.
    for name in _acl_of(temporary):
        with suppress(OSError):
            os.removexattr(temporary, name)
    shutil.copystat(path, temporary)
    os.utime(temporary)
    if _access_to(temporary) != _access_to(path):
        raise SourceError("not fixed: a new copy cannot have the same owner, group and permissions")


def _access_to(path: str) -> tuple[int, int, int, dict[str, bytes]]:
    status = os.stat(path)
    return status.st_mode, status.st_uid, status.st_gid, _acl_of(path)


def _acl_of(path: str) -> dict[str, bytes]:
    """Linux keeps POSIX and NFS access lists in extended attributes."""
    try:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []
    except OSError:
        return {}
    return {name: os.getxattr(path, name) for name in names if name.startswith("system.")}
