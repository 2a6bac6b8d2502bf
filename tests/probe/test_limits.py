"""A slice that misbehaves gives a clear result, and leaves nothing behind."""

import os
import sys
from contextlib import closing

import pytest

from tests.probe.probing import (
    LOST_LEAF,
    eventually,
    has_ended,
    leaf_and_grad,
    making,
    probed,
    runner,
    sliced,
)
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner


@pytest.mark.parametrize(
    ("line", "limits", "reason"),
    [
        ("return time.sleep(1e6)", {"seconds": 0.3}, "time limit of 0.3 s"),
        ("return os.abort()", {}, "ended its process (Abort"),
        ("return os._exit(3)", {}, "exit status 3"),
        ("return sys.exit(1)", {}, "`sys.exit`"),
        ("return int(input())", {}, "asked for input"),
        ("return any(map(print, iter(lambda: 'x' * 9999, 0)))", {}, "flood of output"),
        ("return len(bytearray(10**9))", {"memory": 200}, "the limit is 200 MB"),
    ],
)
def test_misbehaviour(tmp_path, line, limits, reason):
    result = probed(tmp_path, making(line), **limits)
    assert result.status == "inconclusive" and result.backend.startswith("simulated")
    assert reason in result.reason and runner().is_warm


def test_the_programs_own_error(tmp_path):
    result = probed(tmp_path, making("raise ValueError('no size')"))
    assert (result.status, result.error) == ("raised", "ValueError: no size [line 3]")


def test_it_runs_in_a_folder_that_is_removed(tmp_path):
    folder = probed(tmp_path, making("return {}[os.getcwd()]")).error.split("'")[1]
    assert "torchleaf-" in folder and not os.path.exists(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans back")
def test_a_daemon_that_it_starts_is_ended(tmp_path):
    daemon = """
import multiprocessing, os, time
left = multiprocessing.Event()
child = multiprocessing.Process(target=lambda: (os.setsid(), left.set(), time.sleep(1000)))
child.start()
left.wait()
raise ValueError(child.pid)
"""
    error = probed(tmp_path, making(f"return exec({daemon!r}, globals())")).error
    assert has_ended(int(error.split()[1]))


def test_a_model_too_large_runs_without_data(tmp_path):
    program = """
        import torch
        net = torch.nn.Sequential(*[torch.nn.Linear(2**15, 2**15) for _ in range(7)]).cuda()
        x = torch.ones(1, 2**15, requires_grad=True).cuda()  # here
        net(x).sum().backward()
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (False, False) and result.backend == "simulated-no-data"


def test_without_data_values_are_not_made_up(tmp_path):
    program = making("return int(torch.rand(3).sum().item())")
    result = probed(tmp_path, program, backend="simulated-no-data")
    assert result.status == "inconclusive" and "needs values" in result.reason


def test_a_backend_that_is_not_there(tmp_path):
    with pytest.raises(ProbeError, match=r"has no (xpu|mps) device"):
        probed(tmp_path, LOST_LEAF, backend="xpu" if sys.platform == "darwin" else "mps")


def test_an_idle_worker_exits(tmp_path):
    with closing(Runner(sys.executable, idle_seconds=0.5)) as brief:
        brief.warm_up()
        assert brief.is_warm and eventually(lambda: not brief.is_warm)


def test_an_interpreter_without_torch_is_named(tmp_path):
    bare = Runner(None, [sys.executable, "-I", "-S"])
    with closing(bare), pytest.raises(ProbeError, match="torch is not installed for") as caught:
        probe(sliced(tmp_path, LOST_LEAF), bare, Options())
    assert sys.executable in str(caught.value)
