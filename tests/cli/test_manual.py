"""The examples and links of the README and the manual. Rule pages are in tests/rules."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: (path, path.read_text(encoding="utf-8"))
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md")))
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page][1], re.S)


@pytest.fixture(autouse=True)
def examples(project, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")])
def test_commands_print_what_is_shown(cli, project, page):
    text = PAGES[page][1]
    if re.search(r"^\$ torchleaf (probe|observe)", text, re.M):
        pytest.importorskip("torch")
    files = dict(re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", text, re.S))
    project(files)
    if "examples/" not in text:
        shutil.rmtree("examples")
    for language, block in re.findall(r"```(console|diff)\n(.*?)```", text, re.S):
        if language == "diff":
            edit(files, block)
            continue
        command, _, output = block.partition("\n")
        printed = cli(*shlex.split(command.removeprefix("$ torchleaf "))).out
        assert printed.replace(sys.prefix, "/home/me/project/.venv").strip() == output.strip()


def edit(names, diff):
    """Makes a change that the reader is told to make."""
    old, new = ("".join(re.findall(rf"^[{sign}](.*\n)", diff, re.M)) for sign in "-+")
    [path] = (path for path in map(Path, names) if old in path.read_text())
    path.write_text(path.read_text().replace(old, new))


def test_json_has_the_keys_shown(cli):
    finding, binding = map(json.loads, blocks("command-line.md", "json"))
    found = cli("check", "--output-format=json", finding["path"]).json[0]
    explained = cli("explain", "--output-format=json", f"{finding['path']}:6").json[0]
    for shown, real in ((finding, found), (binding, explained)):
        assert shown.keys() == real.keys()
        whole = {key: value for key, value in shown.items() if "..." not in str(value)}
        assert whole.items() <= real.items()


def test_the_settings_shown_take_effect(check, project):
    [settings] = blocks("settings.md", "toml")
    lost = "import torch\nw = torch.ones(3, requires_grad=True) * 2\n"
    environment = {".venv/pyvenv.cfg": "", ".venv/bin/python": ""}
    project({"pyproject.toml": settings, "a/b.py": lost, "a/b_pb2.py": lost, **environment})
    Path(".venv/bin/python").chmod(0o755)
    assert check("a").found == [("a/b.py", "lost-leaf")]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path, text = PAGES[page]
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(#([^)]*))?\)", prose):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            names = [re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in names, target
