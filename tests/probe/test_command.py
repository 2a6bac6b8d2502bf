"""`torchleaf probe`."""

import json
import sys

import pytest

from tests.probe.probing import LOST_LEAF, Hanging, runner
from torchleaf.cli.commands import probe as command
from torchleaf.cli.main import main


@pytest.fixture
def probe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.py").write_text(LOST_LEAF)

    def run(*arguments):
        status = main(["probe", "--python", sys.executable, *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def warm(monkeypatch):
    """Spares the command the start of a worker of its own."""

    class Borrowed:
        warm_up, attempt = runner().warm_up, runner().attempt

        def close(self):
            pass

    monkeypatch.setattr(command, "Runner", lambda *_: Borrowed())


def test_json(probe, warm):
    status, out, err = probe("main.py:5:9", "--output-format=json", "--backend=simulated")
    answer = json.loads(out)
    assert (status, err, answer["status"], answer["backend"]) == (0, "", "observed", "simulated")
    assert (answer["error"], answer["substitutions"]) == (None, [])
    assert (answer["python"], answer["launcher"], answer["refused"]) == (sys.executable, None, [])
    assert answer["tensor"]["has_grad"] is False and "watch_tensor(w)" in answer["slice"]


def test_text(probe, warm):
    assert probe("main.py:3", "--backend=simulated")[1].splitlines() == [
        "observed on cuda:0 (simulated GPUs): `w` is not a leaf (grad_fn ToCopyBackward0), "
        "requires grad, and its `.grad` is None",
        f"  The interpreter was `{sys.executable}`.",
        "  float32, [3]",
    ]


def test_the_scripts_arguments_follow_two_dashes(probe, warm, tmp_path):
    (tmp_path / "main.py").write_text("import sys, torch\nw = torch.ones(int(sys.argv[2]))\n")
    assert "[7]" in probe("main.py:2", "--backend=cpu", "--", "--width", "7")[1]


def test_showing_the_slice_runs_nothing(probe, tmp_path, monkeypatch):
    monkeypatch.delattr(command, "Runner")
    (tmp_path / "main.py").write_text(Hanging().program)
    status, out, _ = probe("main.py:4", "--show-slice")
    assert status == 0 and "time.sleep" in out and compile(out, "slice", "exec")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main.py"], "name a line"),
        (["main.py:1", "--show-slice"], "no tensor at main.py:1"),
        (["main.py:99", "--show-slice"], "no line 99"),
        (["none.py:1", "--show-slice"], "none.py"),
        (["main.py:3", "--timeout", "nan"], "not a positive number"),
        (["main.py:3", "--launcher", " "], "launcher is empty"),
        (["main.py:3", "--show-slice", "--input", "w"], "NAME=SHAPE:DTYPE"),
    ],
)
def test_a_wrong_call(probe, arguments, message):
    status, out, err = probe(*arguments)
    assert (status, out) == (2, "") and message in err and len(err.splitlines()) == 1
