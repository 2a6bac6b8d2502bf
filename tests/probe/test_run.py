"""`run_script` from the outside. A real run imports torch anew, so each checks several things."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.script import run_script

CALLER = """
import sys
from torchleaf.runtime.script import run_script
sys.exit(run_script(sys.executable, sys.argv[1], sys.argv[2:], gpus=3))
"""


def start(folder: Path, source: str, *args: str) -> subprocess.Popen[str]:
    (folder / "code").mkdir()
    (folder / "code" / "train.py").write_text(source)
    return subprocess.Popen(
        [sys.executable, "-c", CALLER, "code/train.py", *args],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_the_script_sees_what_plain_python_shows_it_and_the_gpus(tmp_path: Path) -> None:
    source = """
import json, multiprocessing, sys, torch

def device():
    return str(torch.ones(1).cuda(2).device)

if __name__ == "__main__":
    print(json.dumps([sys.argv, sys.path, __file__, input(), "torchleaf" in sys.modules]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(device(), pool.apply(device))
    sys.exit(7)
"""
    process = start(tmp_path, source, "-c", "two words")
    stdout, stderr = process.communicate("typed\n")
    assert (process.returncode, stderr) == (7, "")
    seen, devices = stdout.splitlines()
    assert devices == "cuda:2 cuda:2"

    (tmp_path / "code" / "train.py").write_text("import json, sys; print(json.dumps(sys.path))")
    plain_path = json.loads(
        subprocess.check_output([sys.executable, "code/train.py"], cwd=tmp_path)
    )
    argv = ["code/train.py", "-c", "two words"]
    assert json.loads(seen) == [argv, plain_path, str(tmp_path / argv[0]), "typed", False]


def test_warnings_and_tracebacks_point_at_the_script(tmp_path: Path) -> None:
    source = """import torch
w = torch.ones(2, requires_grad=True).cuda()
for _ in range(2):
    w.grad
w.grad
torch.nn.functional.mse_loss(w, torch.ones(2))
"""
    process = start(tmp_path, source)
    stderr = process.communicate()[1]
    assert process.returncode == 1
    assert stderr.count("train.py:4: UserWarning") == stderr.count("train.py:5: UserWarning") == 1
    frames = [line.rpartition(" in ")[2] for line in stderr.splitlines() if "  File " in line]
    assert frames == ["<module>", "mse_loss"]
    assert stderr.endswith("cuda:0 and cpu!\n")


@pytest.mark.parametrize(
    ("send", "number", "output"),
    [(os.killpg, signal.SIGINT, "cleaned up\n"), (os.kill, signal.SIGTERM, "")],
    ids=["ctrl-c", "terminate"],
)
def test_signals_reach_the_script(tmp_path: Path, send, number: int, output: str) -> None:
    source = """import time
try:
    print("ready", flush=True)
    time.sleep(60)
finally:
    time.sleep(0.1)
    print("cleaned up")
"""
    process = start(tmp_path, source)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (128 + number, output)
    assert "run_script" not in stderr


def test_a_missing_script_is_named(tmp_path: Path) -> None:
    with pytest.raises(ProbeError, match=r"absent\.py: no such file"):
        run_script(sys.executable, str(tmp_path / "absent.py"), [])
    with pytest.raises(ProbeError, match="is a folder"):
        run_script(sys.executable, str(tmp_path), [])


def test_a_missing_interpreter_is_named(tmp_path: Path) -> None:
    with pytest.raises(ProbeError, match=r"cannot start the interpreter .*absent-python"):
        run_script(str(tmp_path / "absent-python"), __file__, [])


def test_an_interpreter_without_torch_is_named(tmp_path: Path) -> None:
    venv.create(tmp_path / "bare", symlinks=True)
    python = tmp_path / "bare" / "bin" / "python"
    with pytest.raises(ProbeError, match=r"torch is not installed for .*bare"):
        run_script(str(python), __file__, [])
