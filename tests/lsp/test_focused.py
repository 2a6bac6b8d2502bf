"""Hover just after an edit, and what is left when the work behind it has ended."""

import os
import random

import pytest

from tests.lsp.test_typing import fresh_check
from torchleaf.check.report import examine
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.views.hover import explain_at

pytestmark = pytest.mark.asyncio(loop_scope="session")

SEEDS = int(os.environ.get("TORCHLEAF_TYPING_SEEDS", "1"))
EARLY = ", the first time this line runs"
MODEL = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)

    def forward(self, x):
        h = self.layer(x)
{}        return h
""".format("        h = self.layer(h).relu() + h\n" * 60)
TRAIN = """\
import torch
from model import Net

net = Net()
w = torch.ones(2, requires_grad=True)
opt = torch.optim.SGD([w, *net.parameters()], lr=0.1)
for x in torch.ones(99, 2):
    opt.zero_grad()
    out = net(x)
    loss = (out * w).sum()
    loss.backward()
    last = w
    opt.step()
"""
# Each is made, and later taken back.
EDITS = [
    ("model", "return h", "return h.detach()"),
    ("model", "h = self.layer(x)", "h = self.layer(x.double())"),
    ("train", "requires_grad=True)", "requires_grad=True).cuda()"),
    ("train", "    opt.zero_grad()\n", "    pass\n"),
    ("train", "net(x)\n", "net(x).detach()\n"),
    ("train", "last = w\n", "last = w = w - w.grad\n"),
    ("train", "(out * w).sum()", "torch.tensor((out * w).sum().item())"),
]
NAMES = ("out =", "loss =", "last =")


async def opened(editor, folder):
    texts = {"model": MODEL, "train": TRAIN}
    for name, text in texts.items():
        (folder / f"{name}.py").write_text(text)
    uris = {name: editor.open(folder / f"{name}.py", text) for name, text in texts.items()}
    await editor.shown(uris["train"])
    return uris


async def verdict(editor, uri, place):
    found = await editor.hover(uri, place)
    return found and found.contents.value.splitlines()[0].strip("*")


@pytest.mark.parametrize("kind", ["rich"])
async def test_hover_does_not_wait_for_the_analysis(editor, tmp_path):
    uri = (await opened(editor, tmp_path))["train"]
    # Thousands of operations come after the line, so the analysis cannot be done before the hover.
    editor.replace(uri, "last = w\n", "last = w * 2\n" + "    net(x)\n" * 12)
    assert await verdict(editor, uri, "last =") == f"`last` is not a leaf tensor{EARLY}"
    await editor.shown(uri)
    assert (await verdict(editor, uri, "last =")).endswith("`last.grad` will be None")


async def test_an_edit_to_an_import_ends_the_stored_state(editor, tmp_path):
    uris = await opened(editor, tmp_path)
    editor.replace(uris["train"], "last = w", "last = out")
    editor.replace(uris["model"], "return h", "return h.detach()")
    assert (await verdict(editor, uris["train"], "last =")).startswith("`last` is a leaf tensor")


@pytest.mark.parametrize("kind", ["plain"])
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_edits_in_two_files_end_as_a_cold_run_does(editor, tmp_path, seed):
    chance, uris = random.Random(seed), await opened(editor, tmp_path)
    train, made = uris["train"], set()
    for _ in range(8):
        name, old, new = edit = chance.choice(EDITS)
        editor.replace(uris[name], *((new, old) if edit in made else (old, new)))
        made ^= {edit}
        place = chance.choice(NAMES)
        quick = await verdict(editor, train, place)
        if chance.random() < 0.4:
            await editor.hints(train)  # They wait for the full analysis.
            full = await verdict(editor, train, place)
            assert EARLY not in full
            is_open = " when " in full or " on some paths" in full or "not known" in quick + full
            assert is_open or (" is a leaf" in quick) == (" is a leaf" in full), (quick, full)

    for name, uri in uris.items():
        (tmp_path / f"{name}.py").write_text(editor.texts[uri])
    path, text = tmp_path / "train.py", editor.texts[train]
    workspace = Workspace()
    source = workspace.source(str(path))
    cold = examine(source, Settings(), workspace.resolver(source), observe=True)
    workspace.close()
    await editor.hints(train)
    for place in NAMES:
        expected, hover = explain_at(cold, text.index(place)), await editor.hover(train, place)
        assert hover.contents.value.startswith(
            f"{expected.verdict}\n\n{' '.join(expected.reasons)}"
        )
    fresh = sorted(message for _, _, message, _ in fresh_check(path, text))

    def shown():
        every = (one for uri in uris.values() for one in editor.diagnostics.get(uri, ()))
        return sorted(one.message.splitlines()[0] for one in every)

    await editor.until(lambda: shown() == fresh)
