"""What a server needs: buffers, changes, and answers that come later."""

from __future__ import annotations

import queue
import shutil
import threading

import pytest

from tests.project.trees import SITE, make_venv, read, revealed, write
from torchleaf.project import disk
from torchleaf.project.inference import answers
from torchleaf.project.inference.process import Answer, JediProcess
from torchleaf.project.workspace import Workspace
from torchleaf.source.text import Source

NETS = "import torch\nclass Net(torch.nn.Module): ...\n"
WAIT = 30


@pytest.fixture
def root(tmp_path):
    make_venv(tmp_path / "env", {"nets.py": NETS})
    write(tmp_path, {"pyproject.toml": "", "a.py": "", "b.py": "x = 1\n", "c.py": ""})
    return tmp_path


@pytest.fixture
def refreshes():
    return queue.SimpleQueue()


@pytest.fixture
def workspace(root, refreshes):
    workspace = Workspace(str(root / "env"), on_answer=refreshes.put)
    yield workspace
    workspace.close()


def imported(workspace, root, name):
    """Analyses a.py, and gives the text of the module that it imports."""
    source = read(root / "a.py")
    module = workspace.resolver(source).module(source, name, 0)
    return module and module.source.text


def test_a_buffer_takes_the_place_of_its_file_until_it_closes(workspace, root):
    a, b = str(root / "a.py"), str(root / "b.py")
    assert imported(workspace, root, "b") == "x = 1\n"
    assert workspace.set_buffer(Source(b, "x = 2\n")) == {a}
    assert imported(workspace, root, "b") == "x = 2\n"
    write(root, {"b.py": "x = 33\n"})
    assert workspace.changed(b) == set()
    assert workspace.close_buffer(b) == {a}
    assert imported(workspace, root, "b") == "x = 33\n"


def test_a_buffer_that_was_never_saved_can_be_imported(workspace, root):
    assert imported(workspace, root, "new") is None
    assert workspace.set_buffer(Source(str(root / "new.py"), "y = 1")) == {str(root / "a.py")}
    assert imported(workspace, root, "new") == "y = 1"


def test_dependents_are_those_of_the_last_analysis(workspace, root):
    a, b, c = (str(root / name) for name in ("a.py", "b.py", "c.py"))
    imported(workspace, root, "b")
    assert (workspace.dependents(b), workspace.dependents(c)) == ({a}, set())
    imported(workspace, root, "c")
    assert (workspace.dependents(b), workspace.dependents(c)) == (set(), {a})
    workspace.close_buffer(a)
    assert workspace.dependents(c) == set()


def test_trying_out_a_fix_keeps_the_buffers_record(workspace, root):
    a = str(root / "a.py")
    workspace.set_buffer(read(root / "a.py"))
    imported(workspace, root, "b")
    workspace.resolver(Source(a, "fixed = True"))
    assert workspace.dependents(str(root / "b.py")) == {a}


@pytest.mark.parametrize("reported", [True, False])
def test_files_that_come_change_and_go(workspace, root, reported):
    def notice(name):
        return workspace.changed(str(root / name)) if reported else workspace.poll()

    a = {str(root / "a.py")}
    assert imported(workspace, root, "p.q.m") is None
    for text in ("x = 1", "x = 22"):
        write(root, {"p/q/m.py": text})
        assert notice("p/q/m.py") == a
        assert imported(workspace, root, "p.q.m") == text
    write(root, {"p/q/other.py": ""})
    assert notice("p/q/other.py") == set()
    shutil.rmtree(root / "p")
    assert notice("p") == a
    assert imported(workspace, root, "p.q.m") is None


def test_old_texts_are_let_go_but_not_within_one_analysis(workspace, root, monkeypatch):
    monkeypatch.setattr(disk, "_KEPT_CHARACTERS", 10)
    write(root, {"c.py": "y = 2\n"})
    a = read(root / "a.py")
    resolver = workspace.resolver(a)
    b = resolver.module(a, "b", 0).source
    resolver.module(a, "c", 0)
    assert resolver.module(a, "b", 1).source is b
    assert workspace.source(str(root / "b.py")) is not b


def test_a_slow_answer_comes_later_and_only_if_it_says_something(workspace, root, refreshes):
    a, b = read(root / "a.py"), read(root / "b.py")
    assert workspace.resolver(b).installed("nets.Nothing") is None
    assert workspace.resolver(a).installed("nets.Net") is None
    assert refreshes.get(timeout=WAIT) == {a.path}
    assert workspace.resolver(b).installed("nets.Net").lineage[-1] == "torch.nn.Module"

    assert workspace.resolver(a).installed("fresh.Net") is None
    write(root / "env" / SITE, {"fresh.py": NETS})
    assert workspace.poll() == {a.path, b.path}
    assert workspace.resolver(a).installed("fresh.Net") is None
    assert refreshes.get(timeout=WAIT) == {a.path}


def test_a_type_follows_the_buffer_that_it_came_from(workspace, root, refreshes):
    a = Source(str(root / "a.py"), "import b\nreveal(b.make())\n")
    for made, expected in [("Tensor", set()), ("nn.Module", {a.path})]:
        b = Source(str(root / "b.py"), f"import torch\ndef make() -> torch.{made}: ...\n")
        assert workspace.set_buffer(b) == expected
        assert workspace.resolver(a).type_of(a, revealed(a)) is None
        assert refreshes.get(timeout=WAIT) == {a.path}
        assert workspace.resolver(a).type_of(a, revealed(a)).lineage == (f"torch.{made}",)


def test_questions_about_old_texts_are_dropped(workspace, root, refreshes, monkeypatch):
    asked, typing_done = queue.SimpleQueue(), threading.Event()

    def ask(self, request):
        asked.put(request["text"])
        typing_done.wait(WAIT)
        return Answer(("instance", ("torch.Tensor",)))

    monkeypatch.setattr(JediProcess, "ask", ask)
    for text in ("reveal(x)", "reveal(xy)", "reveal(xyz)"):
        a = Source(str(root / "a.py"), text)
        workspace.set_buffer(a)
        workspace.resolver(a).type_of(a, revealed(a))
        if text == "reveal(x)":
            assert asked.get(timeout=WAIT) == text
    typing_done.set()
    assert refreshes.get(timeout=WAIT) == {a.path}
    assert asked.get(timeout=WAIT) == "reveal(xyz)"
    assert asked.empty() and refreshes.empty()


def test_an_idle_child_is_ended_and_comes_back_on_need(workspace, root, refreshes, monkeypatch):
    stopped = queue.SimpleQueue()
    monkeypatch.setattr(answers, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(JediProcess, "ask", lambda *_: Answer(("class", ())))
    monkeypatch.setattr(JediProcess, "stop", lambda self: stopped.put(self))
    a = read(root / "a.py")
    for name in ("nets.One", "nets.Two"):
        workspace.resolver(a).installed(name)
        assert refreshes.get(timeout=WAIT) == {a.path}
        assert isinstance(stopped.get(timeout=WAIT), JediProcess)


def test_a_link_shows_its_targets_buffer_and_changes(workspace, root):
    a, b = str(root / "a.py"), str(root / "b.py")
    (root / "link.py").symlink_to("b.py")
    assert imported(workspace, root, "link") == "x = 1\n"
    assert workspace.set_buffer(Source(b, "x = 2\n")) == {a}
    assert imported(workspace, root, "link") == "x = 2\n"
    assert workspace.close_buffer(b) == {a}
    assert imported(workspace, root, "link") == "x = 1\n"
    write(root, {"b.py": "x = 33\n"})
    assert workspace.changed(b) == {a}
    assert imported(workspace, root, "link") == "x = 33\n"
    assert workspace.set_buffer(Source(str(root / "link.py"), "x = 4\n")) == {a}
    assert imported(workspace, root, "b") == "x = 4\n"


@pytest.mark.parametrize("is_shelved", [False, True])
@pytest.mark.parametrize("reported", [True, False])
def test_a_linked_folder_that_is_pointed_elsewhere(workspace, root, reported, is_shelved):
    write(root, {"v1/m.py": "x = 1", "v2/m.py": "x = 2"})
    a, link = str(root / "a.py"), root / "current"
    link.symlink_to("v1")
    assert imported(workspace, root, "current.m") == "x = 1"
    workspace.shelve({a} if is_shelved else set())
    link.unlink()
    link.symlink_to("v2")
    assert (workspace.changed(str(link)) if reported else workspace.poll()) == {a}
    assert imported(workspace, root, "current.m") == "x = 2"
    assert workspace.poll() == set()


def test_a_failure_is_told_once_and_asked_again(root, refreshes, monkeypatch):
    replies = [Answer(("class", ())), *[Answer(None, failure="died: killed")] * 3]
    monkeypatch.setattr(answers, "_SHORTEST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(JediProcess, "ask", lambda *_: replies.pop())
    told, a = [], read(root / "a.py")
    workspace = Workspace(str(root / "env"), on_answer=refreshes.put, on_failure=told.append)
    assert workspace.resolver(a).installed("nets.Net") is None
    assert refreshes.get(timeout=WAIT) == {a.path}
    assert workspace.resolver(a).installed("nets.Net") == ("class", ())
    workspace.close()
    assert len(told) == 1 and "jedi's process died: killed" in told[0]
