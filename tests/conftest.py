"""No test, and no process that one starts, may touch the user's cache or another test's."""

import itertools
import os
import re
import signal

import pytest

_numbers = itertools.count()
# A shell's background job ignores Ctrl-C, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """It also serves the processes that outlive one test."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHLEAF_CACHE_DIR", str(folder / "shared"))
        yield folder


@pytest.fixture(autouse=True)
def cache_folder(caches, monkeypatch):
    folder = caches / str(next(_numbers))
    monkeypatch.setenv("TORCHLEAF_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_links_on_windows(monkeypatch):
    """Windows lets few users make them, and Wine only pretends to."""

    def skip(_, link, *more, **options):
        if not re.search(r"\wcurrent$", str(link)):  # pytest makes one for each temporary folder.
            pytest.skip("needs symbolic links")

    if os.name == "nt":
        monkeypatch.setattr(os, "symlink", skip)
