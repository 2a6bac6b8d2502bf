import os
import struct

import pytest

from torchleaf.project.files import read_bytes, read_file
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Edit


def fix(file, text="new"):
    start = file.source.text.index("old")
    return file.source.edited([Edit(start, start + 3, text)])


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "模型.py"
    path.write_text("f(old)\n")
    return path


@pytest.mark.parametrize(
    "data",
    [
        "old = 'é'\r\nb\rc\n\fd".encode(),
        "old = 'é'".encode("utf-8-sig"),
        "#!/bin/python\r# -*- coding: latin-1 -*-\rold = 'é'".encode("latin-1"),
        "# coding: utf-8-unix\nold = 'é'".encode(),
        "a\n# coding: latin-1\nold = 'é'".encode(),
        "old = 'é'\nprint 'a'\n\0".encode(),
    ],
)
def test_a_fix_changes_only_its_own_bytes(path, data):
    path.write_bytes(data)
    file = read_file(path)
    assert "old = 'é'" in file.source.text
    assert "\ufeff" not in file.source.text
    file.write(fix(file))
    assert path.read_bytes() == data.replace(b"old", b"new")
    assert os.listdir(path.parent) == [path.name]


def test_a_notebook_from_a_stream():
    data = b'\xef\xbb\xbf{"cells" : [{"cell_type": "code", "source": ["!ls\\n", "old"], "n": 1.0}]}'
    file = read_bytes("a.ipynb", data)
    assert file.encode(fix(file)) == data.replace(b"old", b"new")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.py", b"\x7fELF\x02\x01\x01\0\0", "binary"),
        ("a.py", "a = 1".encode("utf-16"), "UTF-16"),
        ("a.py", b"a\nb = '\xe9'", "not valid utf-8 text, from line 2"),
        ("a.py", b"# coding: klingon", "unknown encoding 'klingon'"),
        ("a.py", b"# coding: hex", "unknown encoding 'hex'"),
        ("a.ipynb", b"version https://git-lfs.github.com/spec/v1\noid sha256:1", "git lfs pull"),
        ("a.ipynb", b'{"cells": [', "truncated"),
    ],
)
def test_what_is_not_a_program(name, data, message):
    with pytest.raises(SourceError, match=message):
        read_bytes(name, data)


@pytest.mark.parametrize(("name", "megabytes"), [("a.py", 5), ("a.ipynb", 100)])
def test_a_file_past_the_limit(tmp_path, name, megabytes):
    with open(tmp_path / name, "wb") as file:
        file.truncate(megabytes * 2**20 + 1)
    with pytest.raises(SourceError, match=f"limit of {megabytes} MB"):
        read_file(tmp_path / name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: os.mkfifo(path), "not a regular file"),
    ],
)
def test_what_is_not_a_file(tmp_path, make, message):
    make(tmp_path / "a.py")
    with pytest.raises(SourceError, match=message):
        read_file(tmp_path / "a.py")


def test_links_and_permissions_stay(path):
    path.chmod(0o751)
    link = path.with_name("link.py")
    link.symlink_to(path.name)
    file = read_file(link)
    file.write(fix(file))
    assert link.is_symlink()
    assert path.read_text() == "f(new)\n"
    assert path.stat().st_mode & 0o777 == 0o751


def acl(user):
    """In the kernel's form: the owner may write, and one more user and the group may read."""
    entries = [(1, 6, -1), (2, 4, user), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("has_own", [False, True])
def test_the_folders_default_acl_does_not_apply(path, has_own):
    def access():
        return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}

    path.chmod(0o640)
    try:
        os.setxattr(path.parent, "system.posix_acl_default", acl(1234))
        if has_own:
            os.setxattr(path, "system.posix_acl_access", acl(4321))
    except (AttributeError, OSError):
        pytest.skip("the file system has no POSIX ACLs")
    before, file = access(), read_file(path)
    file.write(fix(file))
    assert (path.read_text(), access()) == ("f(new)\n", before)


def test_a_file_whose_access_cannot_be_kept_is_left_alone(path, monkeypatch):
    path.chmod(0o664)
    monkeypatch.setattr(os, "chmod", lambda *_, **__: None)  # As on some network drives.
    file = read_file(path)
    with pytest.raises(SourceError, match="same owner, group and permissions"):
        file.write(fix(file))
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["f(old)\n"]


@pytest.mark.parametrize(
    ("meanwhile", "text", "message"),
    [
        (lambda path: path.write_text("f(odd)\n"), "new", "changed after it was read"),
        (lambda path: path.chmod(0o444), "new", "read-only"),
        (lambda path: os.link(path, path.with_name("twin.py")), "new", "hard links"),
        (lambda path: None, "new(", "syntax error"),
        (lambda path: None, "a=1, a=2", "syntax error"),
    ],
)
def test_a_refused_fix_leaves_everything_alone(path, meanwhile, text, message):
    file = read_file(path)
    meanwhile(path)
    before = {entry: entry.read_bytes() for entry in path.parent.iterdir()}
    with pytest.raises(SourceError, match=message):
        file.write(fix(file, text))
    assert {entry: entry.read_bytes() for entry in path.parent.iterdir()} == before


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def fail(handle):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    file = read_file(path)
    with pytest.raises(SourceError, match="no space left"):
        file.write(fix(file))
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["f(old)\n"]


@pytest.mark.parametrize(
    ("data", "text"), [(b"# coding: ascii\nold", "é"), (b"# coding: cp932\nold # \x87\x90", "new")]
)
def test_text_that_the_encoding_would_spoil(data, text):
    file = read_bytes("a.py", data)
    with pytest.raises(SourceError, match="faithfully"):
        file.encode(fix(file, text))
