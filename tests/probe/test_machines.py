"""A fault of the machine is never the user's error, and the probe runs where there is no fork."""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests import oracle
from tests.probe.probing import (
    LOST_LEAF,
    PATIENCE,
    leaf_and_grad,
    making,
    probed,
    sliced,
)
from torchleaf.cli.main import main
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner

FULL = "CUDA error: out of memory"
OLD = "The NVIDIA driver on your system is too old (found version 11040). Please update it"


def on(device, *before):
    return "\n".join(["import os, torch", *before, LOST_LEAF.replace(".cuda()", f".to({device})")])


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    python, description = folder / "python", folder / "machine.json"
    words = [sys.executable, str(Path(__file__).parent / "stand_in_gpu.py"), str(description)]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    python.chmod(0o755)

    def run(program, backend="auto", **machine):
        description.write_text(json.dumps({"gpus": 1, **machine}))
        return probe(sliced(folder, program), runner, Options(backend, PATIENCE))

    with closing(Runner(str(python))) as runner:
        yield run


def test_a_gpu_that_works_is_used(stand_in):
    result = stand_in(LOST_LEAF, works=True)
    assert (result.backend, leaf_and_grad(result), result.notes) == ("cuda", (False, False), ())


@pytest.mark.parametrize(
    ("program", "machine", "why"),
    [
        (LOST_LEAF, {"old": True, "fault": OLD}, "driver on your system is too old"),
        (LOST_LEAF, {"fault": FULL}, f"cannot be used: {FULL}"),
        (LOST_LEAF, {"works": True, "late": FULL}, f"the GPU failed: {FULL}"),
        (on("torch.device('cuda', 1)"), {}, "uses 2 GPUs, and this machine has 1"),
        (on("'cuda'", "torch.cuda.set_device(1)"), {}, "uses 2 GPUs"),
        (on("f'cuda:{n}'", "n = 3"), {"gpus": 2}, "uses 4 GPUs"),
        (on("eval('3')"), {"works": True}, "invalid device ordinal"),
        (on("'mps'"), {}, "names `mps`, and this machine has `cuda`"),
    ],
    ids=["old", "full", "fills-up", "second", "set-device", "fourth", "computed", "mps"],
)
def test_auto_falls_back_and_says_why(stand_in, program, machine, why):
    result = stand_in(program, **machine)
    assert (result.backend, leaf_and_grad(result)) == ("simulated", (False, False))
    assert why in result.notes[0]


def test_a_backend_that_was_asked_for_blames_the_machine(stand_in):
    with pytest.raises(ProbeError, match="cannot use its cuda device: The NVIDIA driver"):
        stand_in(LOST_LEAF, "cuda", old=True, fault=OLD)
    result = stand_in(LOST_LEAF, "cuda", works=True, late=FULL)
    assert result.status == "inconclusive" and "this machine's GPU failed" in result.reason


def test_a_kernel_that_fails_later_is_no_observation(stand_in):
    result = stand_in(LOST_LEAF, works=True, late="CUDA error: device-side assert triggered")
    assert result.status == "raised" and "device-side assert" in result.error


def test_the_gpu_that_the_script_picks_is_the_one_taken(stand_in):
    picks = "os.environ['CUDA_VISIBLE_DEVICES'] = str(sum([1, 2]))"
    result = stand_in(on("'cuda'", picks, "os.environ['TOKEN'] = 'secret'"), fault=FULL, free="3")
    assert (result.backend, leaf_and_grad(result)) == ("cuda", (False, False))
    assert "secret" not in result.slice.script


def test_no_gpu_is_taken_if_the_scripts_pick_is_not_known(stand_in):
    picks = "os.environ['CUDA_VISIBLE_DEVICES'] = str(int(torch.rand(2).sum().item()))"
    result = stand_in(on("'cuda'", picks), works=True)
    assert result.backend == "simulated" and "which GPU the script picks" in result.notes[0]


@pytest.mark.parametrize(("listed", "count"), [("3", 1), ("0,1,2", 2), ("-1", 0), ("1,-1,0", 1)])
def test_the_simulation_has_the_gpus_that_the_script_lists(listed, count):
    ran = oracle.run(
        f"import os, torch\nos.environ['CUDA_VISIBLE_DEVICES'] = {listed!r}\n"
        "RESULT = [torch.cuda.device_count(), torch.cuda.is_available()]"
    )
    assert ran.result == [count, count > 0]


def test_code_for_a_mac_finds_a_gpu(tmp_path):
    result = probed(tmp_path, on("'mps' if torch.backends.mps.is_available() else 'cpu'"))
    assert leaf_and_grad(result) == (False, False) and "the place of `mps`" in result.notes[0]


@pytest.mark.parametrize(
    "message",
    ["Tensor for argument weight is on cpu but expected on mps", "Placeholder storage has not "],
)
def test_the_device_errors_of_mps_are_the_programs(tmp_path, message):
    fails = f"raise RuntimeError({message + 'been allocated on MPS device!'!r})"
    result = probed(
        tmp_path, making("x = torch.load('absent.pt').sum()", "x += 1", fails, "return x")
    )
    assert result.status == "raised"


def test_a_launcher_that_passes_no_input(tmp_path):
    deaf = Runner(None, ["sh", "-c", 'exec "$0" "$@" </dev/null', sys.executable])
    with closing(deaf), pytest.raises(ProbeError, match="must pass standard input on"):
        probe(sliced(tmp_path, LOST_LEAF), deaf, Options())


def test_without_fork_and_among_files_named_as_pythons_own(tmp_path, monkeypatch):
    loading = making(
        "where = lambda _: os.getpid()",
        "data = torch.utils.data.DataLoader([1, 2], num_workers=2, collate_fn=where)",
        "return 3 if set(data) == {os.getpid()} else 4",
    )
    piece = sliced(tmp_path, loading)
    (folder := tmp_path / "project").mkdir()
    for name in ("json", "enum", "types"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(folder)
    with closing(Runner(sys.executable, may_fork=False)) as runner:
        result = probe(piece, runner, Options("simulated", PATIENCE))
    assert leaf_and_grad(result) == (True, True) and result.tensor["shape"] == [3]


def test_the_number_of_gpus_must_make_sense(capsys):
    assert main(["run", "--gpus", "0", __file__]) == 2
    assert "--gpus must be from 1 to" in capsys.readouterr().err


DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
"""


def test_a_cuda_build_on_an_old_driver(tmp_path):
    is_built = oracle.run("import torch; RESULT = torch.version.cuda").result
    if not (is_built and shutil.which("cc")):
        pytest.skip("needs a CUDA build of torch, and a C compiler")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", "-o", str(tmp_path / name), "-x", "c", "-"]
        subprocess.run(command, input=DRIVER, text=True, check=True)
    with closing(Runner(None, ["env", f"LD_LIBRARY_PATH={tmp_path}", sys.executable])) as runner:
        result = probe(sliced(tmp_path, LOST_LEAF), runner, Options(seconds=PATIENCE))
    assert (result.backend, leaf_and_grad(result)) == ("simulated", (False, False))
    assert "driver on your system is too old" in result.notes[0]
