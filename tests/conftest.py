"""No test, and no process that one starts, may touch the user's cache or another test's."""

import itertools

import pytest

_numbers = itertools.count()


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
