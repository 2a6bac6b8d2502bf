"""Proves that torchleaf installs and works without torch, outside the checkout.

It installs a wheel, an sdist and a git URL into clean environments, and runs the hook with real
pre-commit. Under pre-commit, uv and Poetry, the project's own environment must be found.
It needs git, a package index, and the `release` extra.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ("wheel", "sdist", "git", "pre-commit", "uv", "poetry")
BUGGY = """\
import torch

w = torch.ones(3, requires_grad=True).to("cuda")
(w * w).sum().backward()
w.data -= 0.1 * w.grad
"""
CELL: dict[str, object] = {
    "cell_type": "code",
    "execution_count": None,
    "metadata": {},
    "outputs": [],
}
NOTEBOOK = {"cells": [CELL | {"source": BUGGY}], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
# Only the installed package tells that `batch` gives a tensor, which makes this a mistake.
NEEDS_PACKAGE = "import torch, trainer\nx = trainer.batch()\nx.cuda()\n"
PACKAGE = "import torch\ndef batch() -> torch.Tensor: ...\n"
PYPROJECT = '[project]\nname = "App"\nversion = "1"\nrequires-python = ">=3.10"\n'
# The checkout must be out of reach, and so must the repository of a git hook that runs this.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
    and name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
}


def run(*command: str | Path, cwd: Path, status: int = 0, **variables: str) -> str:
    variables["TORCHLEAF_CACHE_DIR"] = str(cwd.parent / "cache")
    result = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True
    )
    expect(
        result.returncode == status,
        f"`{' '.join(map(str, command))}` exited with {result.returncode}, not {status}\n"
        f"{result.stdout}{result.stderr}",
    )
    return result.stdout


def expect(condition: bool, failure: str) -> None:
    if not condition:
        sys.exit(f"error: {failure}")


def commit_all(folder: Path) -> str:
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", *author, "commit", "--no-verify", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return run("git", "rev-parse", "HEAD", cwd=folder).strip()


def copy_checkout(copy: Path) -> None:
    """With uncommitted work, and without what git ignores, such as a stale `build` folder."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)


def write_project(folder: Path) -> Path:
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(BUGGY)
    (folder / "train.ipynb").write_text(json.dumps(NOTEBOOK))
    return folder


def check_package(requirement: str | Path, folder: Path) -> None:
    project = write_project(folder / "project")
    run(sys.executable, "-m", "venv", "environment", cwd=folder)
    programs = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
    python, torchleaf = programs / "python", programs / "torchleaf"
    run(python, "-m", "pip", "install", "--no-compile", requirement, cwd=folder)
    run(python, "-c", "import torch", cwd=project, status=1)

    findings = json.loads(run(torchleaf, "check", "--output-format", "json", cwd=project, status=1))
    found = [(finding["path"], finding["rule"]) for finding in findings]
    expected = [("train.ipynb", "non-leaf-grad"), ("train.py", "non-leaf-grad")]
    expect(found == expected, f"found {found}, not {expected}")
    run(torchleaf, "check", "--fix", cwd=project)
    expect((project / "train.py").read_text() != BUGGY, "--fix changed nothing")
    run(python, "-m", "torchleaf", "check", cwd=project)


def check_hook(repository: Path, revision: str, folder: Path) -> None:
    project = write_project(folder / "project")
    (project / "vendored.py").write_text(BUGGY)
    (project / "torchleaf.toml").write_text('exclude = ["vendored.py"]\n')

    def run_hook(arguments: list[str], status: int) -> str:
        hook = {"id": "torchleaf", "args": arguments}
        config = {"repos": [{"repo": repository.as_uri(), "rev": revision, "hooks": [hook]}]}
        (project / ".pre-commit-config.yaml").write_text(json.dumps(config))  # JSON is YAML.
        commit_all(project)
        command = (sys.executable, "-m", "pre_commit", "run", "--all-files", "--color=never")
        return run(*command, cwd=project, status=status, PRE_COMMIT_HOME=str(folder / "home"))

    output = run_hook([], status=1)
    for place in ("train.py:3:", "train.ipynb:cell1:3:"):
        expect(place in output, f"the hook did not report {place}\n{output}")
    expect("vendored.py" not in output, f"the hook checked an excluded file\n{output}")
    # pre-commit fails a hook that changes files, and passes it the next time.
    output = run_hook(["--fix"], status=1)
    expect("files were modified" in output, f"the hook fixed nothing\n{output}")
    run_hook([], status=0)
    run(sys.executable, "-m", "venv", "--without-pip", ".venv", cwd=project)
    (project / ".gitignore").write_text(".venv\n")
    need_package(project, project / ".venv")
    expect_environment_used(run_hook([], status=1), "pre-commit")


def need_package(project: Path, environment: Path) -> None:
    (project / "needs.py").write_text(NEEDS_PACKAGE)
    (next(environment.rglob("site-packages")) / "trainer.py").write_text(PACKAGE)


def expect_environment_used(output: str, way: str) -> None:
    expect("discarded-move" in output, f"{way} missed the project's environment\n{output}")


def check_uv(wheel: Path, folder: Path) -> None:
    project = write_project(folder / "project")
    (project / "pyproject.toml").write_text(PYPROJECT)
    # `python -m uv` would make this script's environment the active one.
    uv = (Path(sysconfig.get_path("scripts"), "uv"), "--cache-dir", folder / "uv")
    run(*uv, "sync", cwd=project)
    need_package(project, project / ".venv")
    for words in (("tool", "run", "--from"), ("run", "--with")):
        output = run(*uv, *words, wheel, "torchleaf", "check", cwd=project, status=1)
        expect_environment_used(output, f"uv {' '.join(words)}")


def check_poetry(folder: Path) -> None:
    project, cache = write_project(folder / "project"), folder / "poetry"
    (project / "pyproject.toml").write_text(PYPROJECT)
    (project / "poetry.toml").write_text(f"cache-dir = {json.dumps(str(cache))}\n")
    run(sys.executable, "-m", "poetry", "install", "--no-root", cwd=project)
    need_package(project, cache / "virtualenvs")
    output = run(sys.executable, "-m", "torchleaf", "check", cwd=project, status=1)
    expect_environment_used(output, "Poetry")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS, action="append", help="default: all")
    ways = parser.parse_args().only or WAYS
    with tempfile.TemporaryDirectory(prefix="torchleaf-install-") as name:
        scratch = Path(name)
        repository, dist = scratch / "repository", scratch / "dist"
        copy_checkout(repository)
        revision = commit_all(repository)
        if {"wheel", "sdist", "uv"} & set(ways):
            # This builds the wheel from the sdist, so a file missing from either shows.
            run(sys.executable, "-m", "build", "--outdir", dist, repository, cwd=scratch)
        for way in ways:
            started = time.monotonic()
            if way == "pre-commit":
                check_hook(repository, revision, scratch / way)
            elif way == "uv":
                check_uv(next(dist.glob("*.whl")), scratch / way)
            elif way == "poetry":
                check_poetry(scratch / way)
            elif way == "git":
                check_package(f"git+{repository.as_uri()}", scratch / way)
            else:
                (package,) = dist.glob("*.whl" if way == "wheel" else "*.tar.gz")
                check_package(package, scratch / way)
            print(f"{way}: works ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
