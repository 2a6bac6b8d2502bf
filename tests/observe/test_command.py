"""`torchleaf observe` in a real process. Scripts that need no torch leave it out, to be quick."""

import json
import signal
import subprocess
import sys

import pytest

from tests.probe.probing import eventually, has_ended

COMMAND = [sys.executable, "-m", "torchleaf", "observe", "--python", sys.executable]
HANGS = """\
import os, subprocess, sys, time
sleeps = [sys.executable, "-c", "import time; time.sleep(600)"]
child = subprocess.Popen(sleeps, start_new_session=True)
try:
    open("started", "w").write(f"{os.getpid()} {child.pid}")
    os.rename("started", "pids")
    time.sleep(600)
finally:
    open("checkpoint", "w")
"""
TRAINS = """\
import atexit, multiprocessing, os, sys
assert "torch" not in sys.modules

def train():
    import torch
    w = torch.ones(2, requires_grad=True)
    try:
        while True:
            print(sys.argv[1:])
            w.sign().sum().backward()
            w.data -= w.grad + 1
    finally:
        open("checkpoint", "w")

if __name__ == "__main__":
    atexit.register(open, "checkpoint", "w")
    worker = multiprocessing.get_context("spawn").Process(target=train)
    worker.start()
    worker.join()
    open("checkpoint", "w")
"""


def observe(folder, *words):
    return subprocess.run([*COMMAND, *words], cwd=folder, capture_output=True, text=True)


def test_it_follows_a_spawned_process_and_stops_before_any_save(tmp_path):
    (tmp_path / "train.py").write_text(TRAINS)
    options = "--output-format", "json", "--backend", "cpu", "--steps", "2"
    done = observe(tmp_path, *options, "train.py", "--steps", "9")
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["error"]) == (1, "observed", None)
    assert done.stderr.count("['--steps', '9']") == 2
    (row,) = report["models"][0]["parameters"]
    facts = [row[key] for key in ("name", "shape", "gradient", "norm", "optimizers", "updated")]
    assert facts == ["w", [2], "zero", 0, [], True]
    assert (row["cause"]["path"], row["cause"]["line"]) == ("train.py", 10)
    assert [(one["rule"], one["line"]) for one in report["findings"]] == [("zero-gradient", 10)]
    assert not (tmp_path / "checkpoint").exists()


def test_the_simulation_keeps_its_data(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\nnet = torch.nn.Linear(4, 1).cuda()\nnet(torch.ones(4).cuda()).backward()"
    )
    done = observe(tmp_path, "--output-format=json", "--backend=simulated-no-data", "train.py")
    report = json.loads(done.stdout)
    assert (report["backend"], report["models"][0]["parameters"][0]["norm"]) == ("simulated", 2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "time"])
def test_no_process_is_left_and_nothing_is_saved(tmp_path, ending):
    (tmp_path / "train.py").write_text(HANGS)
    limit = ["--timeout", "2"] if ending == "time" else []
    with subprocess.Popen([*COMMAND, *limit, "train.py"], cwd=tmp_path, stdout=-1) as command:
        assert eventually((tmp_path / "pids").exists)
        if not limit:
            command.send_signal(ending)
        said = command.communicate()[0]
    assert command.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9, "time": 0}[ending]
    assert (b"time limit" in said) == bool(limit)
    for process in (tmp_path / "pids").read_text().split():
        assert eventually(lambda process=process: has_ended(int(process)))
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def (", "SyntaxError"),
        ("raise SystemExit('no \\x1b[2J data')", "exited with `no ?[2J data`"),
        ("import os; os.abort()", "died"),
    ],
)
def test_a_script_that_fails(tmp_path, text, words):
    (tmp_path / "train.py").write_text(text)
    done = observe(tmp_path, "train.py")
    assert done.returncode == 1 and words in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize("words", [[], ["gone.py"], ["--steps", "0", "train.py"]])
def test_a_wrong_call(tmp_path, words):
    done = observe(tmp_path, *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
