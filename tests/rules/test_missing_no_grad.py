"""What `missing-no-grad` asks of other files, and where its fix would do harm."""

import pytest

from tests.support import alarms, fixed
from torchleaf.cli.main import main

EVALUATION = """\
import torch

def validate(model, loader):
    model.eval()
    return [model(x) for x in loader]
"""
CALLERS = {
    "plainly": ("def run(net, data):\n    validate(net, data)\n", True),
    "in a block": (
        "def run(net, data):\n    with torch.no_grad():\n        validate(net, data)\n",
        False,
    ),
    "through a helper": (
        "def score(net, data):\n    return validate(net, data)\n"
        "@torch.inference_mode()\ndef run(net, data):\n    score(net, data)\n",
        False,
    ),
}


@pytest.mark.parametrize("how", CALLERS)
def test_a_caller_in_another_file_may_turn_recording_off(how, tmp_path, monkeypatch, capsys):
    caller, is_reported = CALLERS[how]
    (tmp_path / "pyproject.toml").write_text("")
    (tmp_path / "scoring.py").write_text(EVALUATION)
    (tmp_path / "main.py").write_text(f"import torch\nfrom scoring import validate\n{caller}")
    monkeypatch.chdir(tmp_path)
    main(["check", "scoring.py"])
    assert ("missing-no-grad" in capsys.readouterr().out) == is_reported


def test_a_loop_that_yields_gets_no_fix():
    text = EVALUATION.replace(
        "return [model(x) for x in loader]", "for x in loader: yield model(x)"
    )
    assert [finding.rule for finding in alarms(text)] == ["missing-no-grad"]
    assert fixed(text, unsafe=True) == text
