"""The findings that are shown stay steady while a line is typed key by key."""

import os
import random
from pathlib import Path

import pytest

from tests.lsp.editor import BUG
from tests.support import PROGRAMS
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.snapshot import Part, Snapshot
from torchleaf.source.text import Source

SEEDS = int(os.environ.get("TORCHLEAF_TYPING_SEEDS", "1"))
SCRIPT = """\
import torch
w = torch.randn(3, requires_grad=True).cuda()
(w * w).sum().backward()
print(w.grad.sum())
net = torch.nn.Linear(2, 2)
opt = torch.optim.SGD(
    net.parameters(), lr=0.1
)
total = 0
for x in torch.ones(9, 2):
    opt.zero_grad()
    loss = net(x).sum()
    loss.backward()
    opt.step()
    total += loss.item()
"""


class Typist:
    """Drives the analyst as the server does, but needs no clock to pause."""

    def __init__(self, folder, **texts):
        self.analyst = Analyst(lambda _: None, pytest.fail, pytest.fail, lambda _: None)
        self.folder, self.open = folder, {}
        for name, text in texts.items():
            (folder / f"{name}.py").write_text(text)
        for name, text in texts.items():
            self.set(name, text, is_typed=False)
        for name in texts:
            self.shown(name)

    def set(self, name, text, is_typed=True):
        path = self.folder / f"{name}.py"
        uri = path.as_uri()
        self.open[name] = Snapshot(uri, Source(str(path), text), (Part(uri, 0),), "utf-16")
        self.analyst.update(self.open[name], is_typed)

    def splice(self, name, start, end, new):
        text = self.open[name].source.text
        self.set(name, text[:start] + new + text[end:])

    def keys(self, name, after, typed, is_slow=False):
        """Yields after each key."""
        start = self.open[name].source.text.index(after) + len(after)
        for at, key in enumerate(typed, start):
            self.splice(name, at, at, key)
            if is_slow:
                self.analyst.settle()
            yield key

    def shown(self, name, as_shown=True):
        """Each rule, with the text that its range holds now."""
        snapshot = self.open[name]
        found = self.analyst.findings(snapshot, as_shown)
        return {
            (one.rule, snapshot.source.text[one.span.start : one.span.end])
            for _, one in found
            if one.span.source.path == snapshot.source.path
        }


@pytest.fixture
def typist(tmp_path):
    made = []
    yield lambda **texts: made.append(Typist(tmp_path, **texts)) or made[-1]
    for one in made:
        one.analyst.stop()


def type_script(typist, script, is_slow):
    """Gives how many keys left a text whose own findings differ from those that were shown."""
    before, seen, hidden = set(), [], 0
    for key in typist.keys("main", "", script, is_slow):
        shown, true = typist.shown("main"), typist.shown("main", as_shown=False)
        seen.append(shown)
        hidden += shown != true
        if key == "\n" and not typist.open["main"].source.parsed.skipped:
            assert shown == true
            for earlier in seen:
                assert before & shown <= earlier <= before | shown, typist.open["main"].source.text
            before, seen = shown, []
    return hidden


@pytest.mark.parametrize("is_slow", [False, True])
def test_no_half_line_shows(typist, is_slow):
    assert type_script(typist(main=""), SCRIPT, is_slow) > 50


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nor_in_other_programs(typist, seed):
    paths = sorted(PROGRAMS.glob("cases/*/*.bug.py"))
    texts = [text for text in map(Path.read_text, paths) if len(text) < 500]
    assert type_script(typist(main=""), random.Random(seed).choice(texts), is_slow=False)


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_finding_below_stays_and_moves(typist, is_slow):
    user = typist(main=BUG)
    before = user.shown("main")
    for _ in user.keys("main", ".cuda()", "\nprint(w, [w, 'é😀'])\n", is_slow):
        assert user.shown("main") == before != set()


def test_a_finding_in_another_file_stays(typist):
    maker = "import torch\ndef make():\n    w = torch.ones(3, requires_grad=True)\n    return w\n"
    user = typist(
        maker=maker,
        main=BUG.replace("torch\n", "maker\n").replace(
            BUG.split("\n")[2], "w = maker.make().cuda()"
        ),
    )
    before, vanished = user.shown("main"), False
    for _ in user.keys("maker", "True)", "\n    w = w.requires_grad_(True)\n"):
        assert user.shown("main") == before != set()
        vanished |= not user.shown("main", as_shown=False)
    assert vanished


def test_a_pause_shows_a_line_that_looks_finished(typist):
    user = typist(main=BUG)
    list(user.keys("main", ".cuda()", "\nw.retain_grad()"))
    assert user.shown("main")
    user.analyst.settle()
    assert not user.shown("main")


@pytest.mark.parametrize("ending", ["end_typing", "saved"])
def test_a_long_pause_or_a_save_shows_any_line(typist, ending):
    user = typist(main=SCRIPT.replace("    total += loss.item()\n", ""))
    before = user.shown("main")
    list(user.keys("main", "opt.step()", "\n    total += loss", is_slow=True))
    assert user.shown("main") == before
    getattr(user.analyst, ending)()
    assert {rule for rule, _ in user.shown("main") - before} == {"graph-retained"}


def test_brackets_that_the_editor_closes_do_not_finish_a_line(typist):
    user = typist(main=SCRIPT.replace(".item()", ".add"))
    user.splice("main", *[SCRIPT.index("total = 0")] * 2, "\n")
    before, end = user.shown("main"), SCRIPT.index("total = 0")
    for at, key in enumerate(["w", "=", "()", "\n", "0", "\n"], end):
        user.splice("main", at, at, key)
        assert user.shown("main") == before


def test_an_analysis_that_ends_late_does_not_show_half_a_line(typist):
    """The next line is begun before the finished one has been analysed."""
    user = typist(main=BUG)
    before = user.shown("main")
    list(user.keys("main", ".cuda()", "\nprint(w"))
    assert user.shown("main") == before
    list(user.keys("main", "print(w", ".shape)\nx"))
    assert user.shown("main") == before


def test_pasted_code_is_judged_at_once(typist):
    user = typist(main=BUG)
    list(user.keys("main", "import torch", "\nx"))
    user.set("main", BUG.replace(".cuda()", ""))
    assert not user.shown("main")


@pytest.mark.asyncio(loop_scope="session")
async def test_the_editor_is_told_so(editor, tmp_path):
    uri = editor.open(tmp_path / "steady.py", BUG)
    [first] = await editor.shown(uri)
    code = editor.text_at(uri, first.range)
    for at, key in enumerate("\nw.retain_grad", BUG.index(".cuda()") + len(".cuda()")):
        editor.splice(uri, at, at, key)
        [shown] = await editor.shown(uri)
        assert editor.text_at(uri, shown.range) == code
    editor.splice(uri, at + 1, at + 1, "()")
    await editor.cleared(uri)
