"""Which environment is chosen, and where its packages are."""

from __future__ import annotations

import base64
import hashlib
import os
import sys
import sysconfig

import pytest

from tests.project.trees import SITE, executable, make_venv, write
from torchleaf.project.environments.choice import BadPython, find_environment
from torchleaf.project.environments.packages import Packages
from torchleaf.project.workspace import Workspace
from torchleaf.source.text import Source

TORCH = {"torch/__init__.py": ""}


@pytest.fixture(autouse=True)
def bare_shell(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("VIRTUAL_ENV", "CONDA", "PYTHON", "PYENV", "APPDATA", "POETRY", "XDG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def test_each_way_of_choosing_beats_the_ones_before_it(tmp_path, monkeypatch):
    write(tmp_path, {"repo/pyproject.toml": ""})

    def chosen(flag=None, setting=None):
        return Workspace(flag).environment("repo/tools/train.py", setting).interpreter

    def python(name):
        return str(make_venv(tmp_path / name, TORCH) / "bin/python")

    assert chosen() == sys.executable
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    assert python("path") == chosen()
    for name in ("env", ".conda", ".pixi/envs/default", "venv", ".venv"):
        assert python(f"repo/{name}") == chosen()
    for variable in ("CONDA_PREFIX", "VIRTUAL_ENV"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert python(variable) == chosen()
    assert python("setting") == chosen(setting="setting")
    assert python("flag") == chosen("flag", "setting")


def test_a_deleted_environment_and_a_bare_launcher_are_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "gone"))
    monkeypatch.setenv("PATH", str(executable(tmp_path / "launchers/python").parent))
    environment = find_environment()
    assert environment.interpreter == sys.executable
    assert os.path.realpath(sysconfig.get_path("purelib")) in environment.site_packages


@pytest.mark.parametrize("python", ["env", "env/bin/python", "python", "~/../env"])
def test_a_folder_a_path_and_a_name_all_work(tmp_path, monkeypatch, python):
    env = make_venv(tmp_path / "env")
    monkeypatch.setenv("PATH", str(env / "bin"))
    assert find_environment(python)[:2] == (str(env / "bin/python"), (str(env / SITE),))


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("pyhton", "`pyhton` is not on PATH"),
        ("env/bin/python", "`env/bin/python` does not exist"),
        ("docs", "`docs` is not a Python environment"),
        ("docs/a.txt", "`docs/a.txt` is not a Python interpreter"),
    ],
)
def test_a_wrong_python_is_an_error(tmp_path, python, message):
    write(tmp_path, {"docs/a.txt": ""})
    with pytest.raises(BadPython, match=message):
        Workspace(python)
    with pytest.raises(BadPython, match=message):
        Workspace().resolver(Source("a.py", ""), python)


@pytest.mark.parametrize(
    ("python", "sites", "others"),
    [
        ("Scripts/python.exe", "Lib/site-packages", ""),
        ("python.exe", "Lib/site-packages", ""),
        ("bin/python", SITE, "lib/python3.9/site-packages"),
        ("bin/python3.9", "lib/python3.9/site-packages", SITE),
        ("bin/python3.13t", "lib/python3.13t/site-packages", ""),
        ("bin/python3.11", "local/lib/python3.11/dist-packages lib/python3/dist-packages", ""),
    ],
)
def test_layouts(tmp_path, python, sites, others):
    for site in [*sites.split(), *others.split()]:
        (tmp_path / site).mkdir(parents=True)
    found = find_environment(str(executable(tmp_path / python))).site_packages
    assert found == tuple(str(tmp_path / site) for site in sites.split())


@pytest.mark.parametrize(
    ("shared", "expected"), [("false", "env"), ("true", "env home/.local usr")]
)
def test_system_packages_count_only_when_the_environment_asks(tmp_path, shared, expected):
    for prefix in ("env", "home/.local", "usr"):
        (tmp_path / prefix / SITE).mkdir(parents=True)
    system = executable(tmp_path / "usr/bin/python3.12")
    settings = f"home = {system.parent}\ninclude-system-site-packages = {shared}\n"
    write(tmp_path, {"env/pyvenv.cfg": settings, "env/bin/activate": ""})
    (tmp_path / "env/bin/python").symlink_to(system)
    sites = tuple(str(tmp_path / prefix / SITE) for prefix in expected.split())
    assert find_environment("env/bin/python")[:2] == (str(tmp_path / "env/bin/python"), sites)


def test_a_pyenv_shim_leads_to_the_chosen_version(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(executable(tmp_path / "pyenv/shims/python").parent))
    old, new = (
        make_venv(tmp_path / "pyenv/versions" / name, TORCH) for name in ("3.1.5", "3.12.1")
    )
    write(tmp_path, {"pyenv/version": "3.12.1\n"})
    assert find_environment().interpreter == str(new / "bin/python")
    write(tmp_path, {".python-version": "3.1\n"})
    assert find_environment().interpreter == str(old / "bin/python")


@pytest.mark.parametrize("files", [{}, {"pyenv/version": "system\n"}])
def test_pyenvs_system_shim_leads_on_along_the_path(tmp_path, monkeypatch, files):
    shims = executable(tmp_path / "pyenv/shims/python").parent
    system = make_venv(tmp_path / "usr", TORCH)
    make_venv(tmp_path / "pyenv/versions/3.12.1")
    write(tmp_path, files)
    monkeypatch.setenv("PATH", f"{shims}{os.pathsep}{system / 'bin'}")
    assert find_environment()[:2] == (str(system / "bin/python"), (str(system / SITE),))


def in_use():
    return os.path.relpath(Workspace().environment("a.py").interpreter, os.curdir)[:-11]


@pytest.mark.parametrize("is_activated", [True, False], ids=["pre-commit", "uvx"])
def test_an_environment_made_only_for_torchleaf_is_passed_over(tmp_path, monkeypatch, is_activated):
    tool, users = make_venv(tmp_path / "tool"), make_venv(tmp_path / "users")
    monkeypatch.setattr(sys, "executable", str(tool / "bin/python"))
    monkeypatch.setenv("PATH", f"{tool / 'bin'}{os.pathsep}{users / 'bin'}")
    if is_activated:
        monkeypatch.setenv("VIRTUAL_ENV", str(tool))
    assert in_use() == "tool", "no other is better"
    (users / SITE / "torch").mkdir()
    assert in_use() == "users"
    make_venv(tmp_path / ".venv")
    assert in_use() == ".venv"
    (tool / SITE / "torch").mkdir()
    assert in_use() == ("tool" if is_activated else ".venv")


def test_a_python_on_the_path_without_torch_gives_way_to_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(make_venv(tmp_path / "own", TORCH) / "bin/python"))
    monkeypatch.setenv("PATH", str(make_venv(tmp_path / "system") / "bin"))
    assert in_use() == "own"


def test_condas_base_comes_after_the_projects_environment(tmp_path, monkeypatch):
    conda = make_venv(tmp_path / "conda", TORCH)
    monkeypatch.setenv("PATH", str(conda / "bin"))
    monkeypatch.setenv("CONDA_PREFIX", str(conda))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    write(tmp_path, {"env/maze.py": ""})
    assert in_use() == "conda"
    make_venv(tmp_path / ".venv")
    assert in_use() == ".venv"
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "research")
    assert in_use() == "conda"


def test_uv_run_with_sees_its_own_packages_and_the_projects(tmp_path, monkeypatch):
    below, added = (make_venv(tmp_path / name) / SITE for name in (".venv", "cached"))
    overlay = f'import site; site.addsitedir(__import__("os").fsdecode(b"{added}"))'
    layer = make_venv(tmp_path / "layer", {"_uv_ephemeral_overlay.pth": overlay})
    write(layer, {"pyvenv.cfg": f"version_info = 3.12.1\nextends-environment = {tmp_path}/.venv\n"})
    monkeypatch.setenv("VIRTUAL_ENV", str(layer))
    assert find_environment()[:2] == (str(layer / "bin/python"), (str(added), str(below)))


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("home/.cache/pypoetry/virtualenvs", {"poetry.toml": "not TOML"}),
        ("there", {"poetry.toml": 'virtualenvs.path = "there"'}),
        ("home/big/virtualenvs", {"home/.config/pypoetry/config.toml": 'cache-dir = "~/big"'}),
    ],
)
def test_poetrys_environment(tmp_path, folder, settings):
    write(tmp_path, {"pyproject.toml": "", "poetry.lock": "", **settings})
    mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(tmp_path)).digest()).decode()[:8]
    for name in (f"app-{mark}-py3.9", f"app-{mark}-py3.12", "app-AAAAAAAA-py3.13"):
        make_venv(tmp_path / folder / name)
    assert in_use() == f"{folder}/app-{mark}-py3.12"
    write(tmp_path / folder, {"envs.toml": f'[app-{mark}]\nminor = "3.9"\n'})
    assert in_use() == f"{folder}/app-{mark}-py3.9"


def test_pth_files_add_the_folders_that_exist(tmp_path):
    files = {
        "site/a.pth": "# note\nimport extra\n../extra\n../gone\n\n",
        "site/__editable___broken_finder.py": "MAPPING = {oops}\n",
        "extra/thing.py": "",
    }
    write(tmp_path, files)
    site = str(tmp_path / "site")
    assert Packages((site,)).path == ((site, str(tmp_path / "extra")), {})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"p-1.dist-info/METADATA": "Requires-Dist: torch"}, True),
        ({"q-1.dist-info/METADATA": "For PyTorch", "q-1.dist-info/top_level.txt": "p"}, True),
        ({"p-1.dist-info/METADATA": "Name: p", "p/a/b.py": "from torch import nn"}, True),
        ({"p-1.dist-info/METADATA": "Name: p", "q-1.dist-info/METADATA": "torch"}, False),
        ({}, False),
        # Too large to search, so the metadata decides if there is any.
        ({f"p/m{n}.py": "" for n in range(50)}, True),
        ({f"p/m{n}.py": "" for n in range(50)} | {"p-1.dist-info/METADATA": "Name: p"}, False),
    ],
)
def test_whether_a_package_may_use_torch(tmp_path, files, expected):
    write(tmp_path, {"p/__init__.py": "", **files})
    assert Packages((str(tmp_path),)).may_use_torch("p") is expected
