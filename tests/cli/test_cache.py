"""A run that uses the cache prints what one without it prints, and analyses only what changed."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import torchleaf
from tests.cli.support import BUGGY, CLEAN, COMMAND, in_a_process, notebook
from tests.cli.test_one_program import MAKER, USER
from tests.project.trees import SITE, make_venv
from torchleaf.cli.checking import checker
from torchleaf.project import store
from torchleaf.project.inference.process import Answer, JediProcess
from torchleaf.rules.base.catalogue import all_rules, rule_names

MENDED = MAKER.replace(", requires_grad=True).to(device)", ").to(device).requires_grad_()")
NEEDS_JEDI = "import torch, trainer\nx = trainer.batch()\nx.cuda()\n"
GIVES = "import torch\ndef batch() -> {}: ...\n".format
MIXES = "import torch\ndef go():\n    return torch.ones(3).cuda() + torch.ones(3)\n"


@pytest.fixture
def run(cli, project, monkeypatch):
    """Gives the result, which it compares with a cold run's, and the files that were analysed."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    project({"pyproject.toml": ""})
    analysed, examine = [], checker.examine

    def watched(source, *arguments, **options):
        analysed.append(os.path.basename(source.path))
        return examine(source, *arguments, **options)

    def both(*arguments):
        cold = cli("check", "--no-cache", "--jobs=1", *arguments)
        analysed.clear()
        assert cli("check", "--jobs=1", *arguments) == cold
        return cold, sorted(analysed)

    monkeypatch.setattr(checker, "examine", watched)
    return both


@pytest.mark.parametrize(
    "options",
    [[], ["--output-format=json"], ["--output-format=sarif"], ["--show-unknown"]],
    ids=" ".join,
)
def test_a_second_run_analyses_nothing(project, run, tmp_path, options):
    odd = "import torch, zoo\r\nzoo.é(torch.ones(1))\r\nprint 'a'\r\n"
    project({"a.py": USER, "maker.py": MAKER, "n.ipynb": notebook(None, BUGGY), "odd.py": odd})
    files = sorted(tmp_path.rglob("*"))
    first, analysed = run(*options)
    assert (first.status, len(analysed)) == (1, 4)
    assert run(*options) == (first, [])
    assert sorted(tmp_path.rglob("*")) == files


def test_only_what_read_a_changed_file_runs_again(project, run):
    project({"a.py": USER, "maker.py": MAKER, "other.py": CLEAN})
    assert run()[0].status == 1
    before = os.stat("maker.py")
    project({"maker.py": MAKER.replace("requires_grad=True", "requires_grad=None")})
    os.utime("maker.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run()[1] == ["a.py", "maker.py"]
    os.utime("other.py", (0, 0))
    assert run()[1] == []


@pytest.mark.parametrize(
    ("files", "change"),
    [
        ({"a.py": USER}, {"maker.py": MAKER}),
        ({"a.py": USER, "maker.py": MAKER}, {"maker/__init__.py": MENDED}),
        ({"a.py": USER, "maker.py": MAKER}, {"torchleaf.toml": 'select = ["graph-cut"]'}),
        ({"a.py": USER, "src/maker.py": MAKER}, {"src/torchleaf.toml": 'exclude = ["maker.py"]'}),
        ({"a.py": USER, "src/maker.py": MAKER}, {"src/torchleaf.toml": 'select = ["graph-cut"]'}),
        ({"a.py": MIXES}, {"b.py": "import torch\ntorch.set_default_device('cuda')\nimport a\n"}),
    ],
    ids=["new file", "new package", "settings", "excluded", "others' settings", "new importer"],
)
def test_a_change_outside_the_file_is_noticed(project, run, files, change):
    project(files)
    before, _ = run("a.py")
    project(change)
    assert run("a.py")[0] != before
    for name in change:
        os.remove(name)
    assert run("a.py")[0] == before


@pytest.mark.parametrize(
    ("text", "link", "target"),
    [
        (USER, "maker.py", "{}/maker.py"),
        ("import sys\nsys.path.append('lib')\n" + USER, "lib", "{}"),
    ],
    ids=["file", "folder"],
)
def test_a_link_that_leads_elsewhere_is_noticed(project, run, text, link, target):
    project({"a.py": text, "old/maker.py": MAKER, "new/maker.py": MENDED})
    os.symlink(target.format("old"), link)
    assert run("a.py")[0].status == 1
    os.remove(link)
    os.symlink(target.format("new"), link)
    assert run("a.py")[0].status == 0


@pytest.mark.parametrize("home", [f".venv/{SITE}", "editable"])
def test_a_change_in_the_environment_is_noticed(project, run, tmp_path, home):
    make_venv(tmp_path / ".venv", {"a.pth": str(tmp_path / "editable")})
    project({"app/setup.py": "", "app/a.py": NEEDS_JEDI, "editable/other.py": ""})
    options = ("app/a.py", "--python=.venv", "--output-format=concise")
    assert run(*options)[0].status == 0
    project({f"{home}/trainer.py": GIVES("torch.Tensor")})
    result, _ = run(*options)
    assert "discarded-move" in result.out
    assert run(*options) == (result, [])
    project({f"{home}/trainer.py": GIVES("int")})
    assert run(*options)[0].status == 0


def test_a_result_that_lacks_an_answer_from_jedi_is_not_stored(project, run, tmp_path, monkeypatch):
    make_venv(tmp_path / ".venv", {"trainer.py": GIVES("torch.Tensor")})
    project({"a.py": NEEDS_JEDI, "b.py": CLEAN})
    monkeypatch.setattr(JediProcess, "ask", lambda *_: Answer(None, failure="died: killed"))
    assert "died: killed" in run()[0].err
    assert run()[1] == ["a.py"]


def test_other_options_reuse_what_they_can(project, run, cli):
    project({"bad.py": BUGGY, "good.py": CLEAN})
    run("--output-format=concise")
    assert run()[1] == ["bad.py"], "its fixes were not worked out"
    assert run("--output-format=concise")[1] == []
    assert run("--diff")[1] == ["bad.py"]
    assert "Fixed 1 finding" in cli("check", "--fix").err
    assert run("--fix")[1] == []


def test_standard_input_is_not_taken_for_the_file(project, run, cli):
    project({"a.py": CLEAN})
    run()
    assert cli("check", "--stdin-filename=a.py", stdin=BUGGY.encode()).status == 1
    assert run()[1] == []


def test_no_cache_neither_reads_nor_writes(project, cli, cache_folder, monkeypatch):
    project({"a.py": BUGGY})
    cli("check", "--no-cache")
    assert not cache_folder.exists()
    cli("check")
    monkeypatch.setattr(checker, "examine", lambda *_, **__: 1 / 0)
    assert (cli("check").status, cli("check", "--no-cache").status) == (1, 2)


@pytest.mark.parametrize("seed", range(3))
def test_random_edits(project, run, seed):
    chance = random.Random(seed)
    texts = {
        "a.py": [USER, USER.replace("maker", "kit"), MIXES],
        "b.py": [USER, "import torch\ntorch.set_default_device('cuda')\nimport a\n", "import a"],
        "maker.py": [MAKER, MENDED, "\n" + MAKER, "def (", "\0\0\0"],
        "kit/__init__.py": ["from maker import *", "from .maker import *"],
        "kit/maker.py": [MAKER, MENDED],
        "kit/torchleaf.toml": ['exclude = ["maker.py"]', 'ignore = ["non-leaf-optimizer"]', "x"],
        ".gitignore": ["b.py", "kit"],
    }
    project({name: choices[0] for name, choices in list(texts.items())[:5]})
    seen = set()
    for _ in range(12):
        name = chance.choice(list(texts))
        if chance.random() < 0.2:
            Path(name).unlink(missing_ok=True)
        else:
            project({name: chance.choice(texts[name])})
        options = [[], ["a.py"], ["--min-severity=hint"], ["--output-format=concise"], ["--diff"]]
        seen.add(run(*chance.choice(options))[0])
    assert len(seen) > 3


def test_a_damaged_cache_changes_no_result_and_heals(project, run, cache_folder):
    project({"a.py": BUGGY})
    expected, _ = run()
    [file] = cache_folder.iterdir()
    whole = file.read_bytes()
    changed = whole.replace(whole[8192 - 60 : 8192 - 50], b"0123456789")
    for data in (b"text", whole[:5000], changed, whole.replace(b"value", b"other")):
        assert data != whole
        file.write_bytes(data)
        assert run() == (expected, ["a.py"])
        assert run() == (expected, [])


def test_a_cache_that_cannot_be_used_changes_no_result(project, run, cache_folder, monkeypatch):
    project({"a.py": BUGGY})
    cache_folder.write_text("a file in the place of the folder")
    expected, _ = run()
    assert (expected.status, run()) == (1, (expected, ["a.py"]))
    cache_folder.unlink()
    run()
    monkeypatch.setattr(store, "_WAIT_SECONDS", 0.01)
    with closing(sqlite3.connect(store.Store().path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert run() == (expected, ["a.py"])
    assert run() == (expected, [])


@pytest.mark.parametrize("pragma", ["query_only = 1", "max_page_count = 1"])
def test_a_read_only_or_full_cache_is_still_read(project, run, monkeypatch, pragma):
    project({"a.py": CLEAN})
    run("--show-unknown")
    opened = store.Store._open

    def limited(self):
        opened(self).execute(f"PRAGMA {pragma}")
        return opened(self)

    monkeypatch.setattr(store.Store, "_open", limited)
    noise = random.Random(0)
    project(
        {
            "b.py": CLEAN
            + "import zoo\n"
            + "".join(f"zoo.m{noise.getrandbits(99)}(w)\n" for _ in range(300))
        }
    )
    run("--show-unknown")
    assert run("--show-unknown")[1] == ["b.py"]


def test_the_size_is_bounded_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 200_000)
    values = [random.Random(number).randbytes(3000) for number in range(300)]
    with closing(store.Store()) as kept:
        for number, value in enumerate(values):
            kept.put(str(number), value)
            assert kept.get(str(number)) == value
        assert (kept.get("0"), kept.get("290")) == (None, values[290])
        assert os.path.getsize(kept.path) <= 200_000


def test_two_processes_share_it(project, run):
    project({f"{number}.py": BUGGY for number in range(6)})
    command, pipe = [*COMMAND, "check", "--output-format=concise"], subprocess.PIPE
    both = [subprocess.Popen(command, stdout=pipe, stderr=subprocess.DEVNULL) for _ in range(2)]
    outputs = [process.communicate(timeout=120)[0].splitlines() for process in both]
    result, analysed = run("--output-format=concise")
    assert (outputs, analysed) == ([result.data.splitlines()] * 2, [])


def test_a_change_to_torchleaf_itself_is_noticed(project, run, tmp_path_factory, monkeypatch):
    copy = tmp_path_factory.mktemp("code") / "torchleaf"
    shutil.copytree(torchleaf.__path__[0], copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(torchleaf, "__path__", [str(copy)])
    project({"a.py": CLEAN})
    assert (run()[1], run()[1]) == (["a.py"], [])
    with open(copy / "rules/leaves/lost_leaf.py", "a") as rule:
        rule.write("\n")
    assert run()[1] == ["a.py"]


def test_a_run_from_the_cache_does_not_load_the_analysis(project, run):
    project({"a.py": BUGGY})
    run()
    code = "import sys, json, torchleaf.cli.main as m; m.main(['check']); print(json.dumps([*sys.modules]))"  # noqa: E501
    result = in_a_process(command=[sys.executable, "-c", code])
    assert "warning[non-leaf-grad]" in result.out
    assert "torchleaf.analysis.core" not in json.loads(result.out.splitlines()[-1])
    assert rule_names() == list(all_rules())


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
def test_it_lies_in_the_users_cache_folder(project, run, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.delenv("TORCHLEAF_CACHE_DIR")
    project({"a.py": CLEAN})
    run()
    assert os.listdir(home / "torchleaf") == ["results.sqlite"]
    assert (home / "torchleaf").stat().st_mode & 0o077 == 0
