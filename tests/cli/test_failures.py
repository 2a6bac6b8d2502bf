"""Whatever goes wrong ends in one line, and costs no more than it must."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.support import BUGGY, CLEAN, COMMAND, in_a_process
from torchleaf.cli.checking import checker, workers
from torchleaf.cli.formats import NAMES

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's names and devices")
MANY = {f"{number:02}.py": CLEAN if number % 4 else BUGGY for number in range(16)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("chek", "did you mean 'check'?"),
        ("a.py", "did you mean `torchleaf check a.py`?"),
        ("check --fxi", "unrecognized arguments: --fxi"),
        ("check --select lost_leaf", "did you mean 'lost-leaf'?"),
        ("check --select ,", "expected a rule's name"),
        ("check --jobs 0", "expected a number from 1 up"),
        ("check --output-format xml", "invalid choice"),
        ("check --python ./nothing", "does not exist"),
        ("check - a.py", "together with other paths"),
        ("check missing.py", "missing.py: no such file"),
        ("explain missing.py:1", "missing.py: no such file"),
        ("explain a.py:0", "counted from 1"),
        ("explain a.py:6", "there is no line 6"),
        ("explain a.py:cell1:1", "not a notebook"),
        ("rule non-leaf-gard", "did you mean 'non-leaf-grad'?"),
        ("run", "name the script"),
        ("run missing.py", "cannot run missing.py"),
    ],
)
def test_a_wrong_call(project, cli, arguments, message):
    project({"a.py": CLEAN})
    result = cli(*arguments.split())
    (line,) = result.err.splitlines()
    assert (result.status, result.out) == (2, "")
    assert line.startswith("error: ")
    assert message in line


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("bad.py", bytes(range(256)), "binary"),
        ("bad.ipynb", b'{"cells": [', "truncated"),
        ("bad.py", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("bad.py", b"#" * (5 * 2**20 + 1), "5 MB"),
        ("bad.py", b"import torch\nx = 1" + b" + 1" * 300, "200"),
    ],
    ids=["binary", "truncated", "pointer", "large", "deep"],
)
def test_a_bad_file_does_not_stop_the_others(project, check, name, data, cause):
    project({"good.py": BUGGY})
    Path(name).write_bytes(data)
    result = check()
    assert (result.status, result.found) == (2, [("good.py", "non-leaf-grad")])
    line = result.err.splitlines()[0]
    assert line.startswith(f"error: {name}: ")
    assert cause in line
    assert "1 file could not be checked." in result.err


@pytest.mark.parametrize("setting", ["selct = []", 'python = "./nothing"'])
def test_bad_settings_are_said_once_and_stop_only_their_files(project, check, setting):
    project({"good.py": BUGGY, "b/torchleaf.toml": setting, "b/a.py": BUGGY, "b/c/d.py": BUGGY})
    result = check()
    assert (result.status, result.found) == (2, [("good.py", "non-leaf-grad")])
    assert result.err.count("error:") == 1


def test_an_internal_error_costs_one_file(project, check, monkeypatch):
    project({"a.py": BUGGY, "b.py": BUGGY})
    examine = checker.examine

    def failing(source, *arguments, **options):
        if source.path.endswith("a.py"):
            raise ValueError("two\nlines")
        return examine(source, *arguments, **options)

    monkeypatch.setattr(checker, "examine", failing)
    result = check()
    assert (result.status, result.found) == (2, [("b.py", "non-leaf-grad")])
    line = result.err.splitlines()[0]
    assert line.startswith("error: a.py: internal error in ")
    assert line.endswith("ValueError: two\\nlines")
    assert "Traceback" not in result.err
    monkeypatch.setenv("TORCHLEAF_TRACEBACK", "1")
    assert "Traceback" in check().err


def test_an_internal_error_in_a_fix_keeps_the_finding(project, check, monkeypatch):
    project({"a.py": BUGGY})
    monkeypatch.setattr(checker, "fixes_for_each", lambda *_: 1 / 0)
    result = check()
    assert (result.status, result.found) == (2, [("a.py", "non-leaf-grad")])


def test_the_output_is_the_same_for_any_number_of_jobs(project, cli):
    project(MANY | {"07.py": "from zz import w\nprint(w.grad)\nprint 'a'\n", "zz.py": BUGGY})
    alone = cli("check", "--jobs=1", "--no-cache")
    assert alone.out.count("warning[") == 5
    assert cli("check", "--jobs=2") == alone
    assert cli("check", "--jobs=1") == alone, "the workers fill the cache"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to this limit")
def test_a_file_that_exhausts_the_memory_is_named_and_the_others_are_checked(project):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (160 * 2**20,) * 2)

    large = "import torch\nw = [" + "w, " * 300_000 + "]  # import *, from a and z\n"
    project({"setup.py": "", "a.py": BUGGY, "large.py": large, "z.py": BUGGY})
    result = in_a_process("check", "--output-format=json", preexec_fn=limit)
    assert (result.status, [path for path, _ in result.found]) == (2, ["a.py", "z.py"])
    assert result.err.startswith("error: large.py: ran out of memory\nFound 2 warnings")


def test_running_out_in_the_analysis_costs_one_file(project, check, monkeypatch):
    project({"a.py": BUGGY, "b.py": BUGGY})
    examine = checker.examine

    def greedy(source, *arguments, **options):
        if source.path.endswith("a.py"):
            raise MemoryError
        return examine(source, *arguments, **options)

    monkeypatch.setattr(checker, "examine", greedy)
    result = check()
    assert (result.status, result.found) == (2, [("b.py", "non-leaf-grad")])
    assert result.err.startswith("error: a.py: ran out of memory\n")


def test_a_worker_that_dies_costs_one_file(project, cli, monkeypatch):
    project(MANY)
    ask = workers._Worker._ask

    def killed_on_one_file(worker, path):
        if path == "05.py":
            worker._child = worker._child or workers._start()
            worker._child.kill()
        return ask(worker, path)

    monkeypatch.setattr(workers._Worker, "_ask", killed_on_one_file)
    result = cli("check", "--jobs=2", "--output-format=concise")
    assert (result.status, len(result.out.splitlines())) == (2, 4)
    assert result.err.startswith("error: 05.py: the process checking it ")
    assert "Found 4 warnings in 15 files." in result.err


@linux_only
@pytest.mark.parametrize("name", NAMES)
def test_names_and_code_stay_text(project, cli, name):
    nasty = "\x1b]0;title\x07\x9b\u202e"
    text = BUGGY.replace("w ", f"d['{nasty}'] ").replace("w.", f"d['{nasty}'].")
    text = text.replace("* w)", "* 2)").replace("\n\n", "\nd = {}\n")
    project({f"{nasty}\n\udcff.py": text + "print 'a'\n", f"{nasty}.ipynb": "{"})
    result = cli("check", "--output-format", name)
    assert "non-leaf-grad" in result.out
    assert "title" in result.err
    assert (result.out + result.err).replace("\n", "").isprintable()


def test_a_stdout_that_is_not_utf8(project):
    project({"重み.py": BUGGY.replace("w", "重み")})
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = in_a_process("check", "--output-format=concise", env=environment)
    assert result.status == 1
    assert result.out.startswith("\\u91cd\\u307f.py:3:6: ")


def test_a_closed_stderr_does_not_cost_the_results(project, check, monkeypatch):
    project({"a.py": BUGGY})
    monkeypatch.setattr(sys, "stderr", None)
    assert check().found == [("a.py", "non-leaf-grad")]
    sys.stderr.close()


@linux_only
def test_a_closed_pipe_ends_quietly_and_a_full_disk_does_not():
    read, write = os.pipe()
    os.close(read)
    with open(write, "wb") as closed, open("/dev/full", "wb") as full:
        ends = [
            subprocess.run([*COMMAND, "rule"], stdout=stdout, stderr=subprocess.PIPE)
            for stdout in (closed, full)
        ]
    assert [(end.returncode, end.stderr) for end in ends] == [
        (141, b""),
        (2, b"error: No space left on device\n"),
    ]


@linux_only
def test_ctrl_c_ends_the_workers_and_writes_nothing(project, cli, monkeypatch):
    project(MANY)
    children, start = [], workers._start

    def interrupted():
        children.append(child := start())
        if len(children) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return child

    monkeypatch.setattr(workers, "_start", interrupted)
    assert cli("check", "--fix", "--jobs=2") == (130, b"", "")
    assert all(child.wait(timeout=30) == -signal.SIGKILL for child in children)
    assert Path("00.py").read_text() == BUGGY
