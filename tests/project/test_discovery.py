import os
from pathlib import Path

import pytest

from torchleaf.project.discovery import discover
from torchleaf.project.settings import SettingsError, SettingsLoader


@pytest.fixture(autouse=True)
def in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()


def make(names, text=""):
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def find(*paths):
    return discover(paths, SettingsLoader([]).for_folder)


def test_files_come_in_order_and_once():
    make("z.py b/é.ipynb b/a.py a.py notes.txt script")
    Path("link.py").symlink_to("a.py")
    files = ["z.py", "a.py", "b/a.py", "b/é.ipynb", "script"]
    assert find("z.py", ".", "b", "script") == (files, [], frozenset())


def test_environments_and_caches_are_left_out():
    make("e/pyvenv.cfg e/a.py c/conda-meta/x c/a.py .ipynb_checkpoints/a.ipynb .git/a.py env/a.py")
    assert find(".").files == ["env/a.py"]
    assert find("e").files == ["e/a.py"]


def test_nested_gitignore_files():
    make("a.py gen_a.py out/a.py src/out/a.py src/gen_a.py src/gen_b.py src/x.py mine.py")
    make("other/.git/HEAD other/gen_a.py")
    make(".gitignore", "# comment\r\ngen_*.py\r\n/out/\r\n!\r\n")
    make("src/.gitignore", "!gen_b.py\nx.py")
    make(".git/info/exclude", "mine.py")
    assert find(".").files == ["a.py", "other/gen_a.py", "src/gen_b.py", "src/out/a.py"]
    assert find("src").files == ["src/gen_b.py", "src/out/a.py"]
    assert find("gen_a.py", "out").files == ["gen_a.py", "out/a.py"]


def test_a_gitignore_that_lists_what_to_keep():
    make("a.py a.ipynb src/b.py src/b.ipynb")
    make(".gitignore", "*\n!*/\n!*.py")
    assert find(".").files == find("a.py", "src").files == ["a.py", "src/b.py"]


def test_keeping_a_folder_does_not_keep_what_is_ignored_in_it():
    make("data/a.py data/keep/a.py data/keep/a.ipynb")
    make(".gitignore", "*.ipynb\ndata/*\n!data/keep/")
    assert find(".").files == ["data/keep/a.py"]


def test_exclude_is_relative_to_the_nearest_settings():
    make("a_pb2.py old/a.py src/old/a.py sub/a_pb2.py sub/b.py")
    make("torchleaf.toml", 'exclude = ["./old", "*_pb2.py"]')
    make("sub/torchleaf.toml", 'exclude = ["b.py"]')
    assert find(".").files == ["src/old/a.py", "sub/a_pb2.py"]
    assert find("old", "a_pb2.py").files == ["old/a.py", "a_pb2.py"]


def test_an_invalid_exclude_pattern():
    make("torchleaf.toml", 'exclude = ["!"]')
    with pytest.raises(SettingsError, match="invalid 'exclude' pattern '!'"):
        find(".")


def test_problems_do_not_end_the_walk(monkeypatch):
    make("locked/a.py z.py")
    Path("loop.py").symlink_to("loop.py")
    Path("up").symlink_to(".")
    scandir = os.scandir

    def refuse_locked(path):  # Permissions do not stop root, who runs the tests in containers.
        if path == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_locked)
    files, problems, _ = find("missing", ".")
    assert files == ["z.py"]
    assert dict(problems) == {
        "missing": "no such file or directory",
        "loop.py": "too many levels of symbolic links",
        "locked": "permission denied",
    }
