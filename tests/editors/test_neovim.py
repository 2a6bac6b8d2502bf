"""The repository as a plugin in headless Neovim. The scenarios are in `neovim/`."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.editors.tools import BUGGY, FIXED, MODEL, ROOT, SCRIPT, missing, program

SCENARIOS = Path(__file__).parent / "neovim"
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


@pytest.fixture(scope="module", params=["nvim-0.11", "nvim-0.12"])
def nvim(request: pytest.FixtureRequest) -> Path:
    found = program("nvim", request.param)
    ask = [found, "--clean", "--headless", "+exe has('nvim-0.11') ? 'quit' : 'cquit'"]
    if subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True).returncode:
        missing(f"{found} is older than Neovim 0.11")
    return found


def play(nvim: Path, scenario: str, folder: Path, **variables: str) -> str:
    """Gives train.py as the scenario left it on disk."""
    project = folder / "project"
    project.mkdir()
    (project / "train.py").write_text(BUGGY)
    (project / "torchleaf.toml").touch()
    homes = {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    variables |= {"PATH": PATH, "LUA_PATH": f"{SCENARIOS}/?.lua;;", "PLUGIN": str(ROOT), **homes}
    start = [
        nvim,
        "--clean",
        "--headless",
        "-n",
        "--cmd",
        "lua vim.opt.rtp:prepend(vim.env.PLUGIN)",
    ]
    done = subprocess.run(
        [*start, "-l", SCENARIOS / f"{scenario}.lua"],
        cwd=project,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    # An error in a callback is only printed.
    assert "stack traceback" not in done.stderr
    return (project / "train.py").read_text()


def test_findings_hover_hints_fixes_and_health(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "everyday", tmp_path) == FIXED


def test_slice_probe_and_verify_change_nothing(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "probe", tmp_path, PYTHON=sys.executable) == BUGGY


def test_the_graph_jumps_to_the_code(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "graph", tmp_path) == BUGGY


def test_params_jump_to_their_causes(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "params", tmp_path, MODEL=MODEL) == BUGGY


def test_observe_is_cancelled_and_then_run(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "observe", tmp_path, PYTHON=sys.executable, SCRIPT=SCRIPT) == SCRIPT


def test_closed_files_and_broken_settings(nvim: Path, tmp_path: Path) -> None:
    assert play(nvim, "workspace", tmp_path) == BUGGY


def test_beside_ruff(nvim: Path, tmp_path: Path) -> None:
    ruff = shutil.which("ruff", path=PATH) or missing("ruff is not installed")
    play(nvim, "beside_ruff", tmp_path, RUFF=ruff)


def test_help_and_advice_without_a_server(nvim: Path, tmp_path: Path) -> None:
    play(nvim, "no_server", tmp_path)
