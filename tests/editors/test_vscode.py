"""The packaged extension in a real VS Code, on a Python that has no torchleaf.

A window takes long to load, so each test is one sitting that goes through several things.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.editors.code_server import CodeServer, until
from tests.editors.tools import BUGGY, FIXED, MODEL, SCRIPT, TOOLS, missing, package, program

try:
    from playwright.sync_api import Browser, expect, sync_playwright

    from tests.editors.window import Window, configure
except ModuleNotFoundError:
    missing("playwright is not installed")

Opener = Callable[[Path], Window]
SAFE_FIX = "Call `requires_grad_()` last"
INLINE_SCRIPT = """body => {
    const script = document.createElement("script");
    script.textContent = "document.body.dataset.inline = 'ran'";
    body.append(script);
    return body.dataset.inline ?? "refused";
}"""
ENVIRONMENTS = """const vscode = require("vscode");
exports.activate = () => {
    const changed = new vscode.EventEmitter();
    let name = "env-one";
    vscode.commands.registerCommand("stand-in.switch", () => changed.fire((name = "env-two")));
    return {
        onDidChangeEnvironment: changed.event,
        getEnvironment: async (folder) => ({
            execInfo: { run: { executable: `${folder.fsPath}/${name}/bin/python` } },
        }),
    };
};"""
# By way of a canvas, since a computed colour may be in any notation.
BRIGHTNESS = """element => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.fillStyle = getComputedStyle(element).fill;
    pen.fillRect(0, 0, 1, 1);
    return pen.getImageData(0, 0, 1, 1).data[1];
}"""


def environment(folder: Path) -> Path:
    """A Python that can import torch, but not torchleaf, whose editable install needs a .pth."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "torchleaf" not in entry.name and entry.suffix != ".pth":
            (site / entry.name).symlink_to(entry)
    # Only a probe leaves this mark: the server starts without `site`.
    (site / "mark.pth").write_text(f"import os; open({str(folder / 'ran')!r}, 'w').close()")
    python = folder / "bin" / "python"
    assert subprocess.run([python, "-Ic", "import torchleaf"], capture_output=True).returncode
    (folder / "ran").unlink()
    return python


@pytest.fixture(scope="module")
def on_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The only folder on the editor's PATH."""
    folder = tmp_path_factory.mktemp("bin")
    for name in ("sh", "env", "dirname", "readlink"):
        (folder / name).symlink_to(shutil.which(name) or name)
    return folder


@pytest.fixture(autouse=True)
def python_on_path(on_path: Path) -> None:
    for changed in on_path.glob("python*"):
        changed.unlink()
    (on_path / "python3").symlink_to(Path(sys.executable).resolve())


@pytest.fixture(scope="module")
def editor(tmp_path_factory: pytest.TempPathFactory, on_path: Path) -> Iterator[CodeServer]:
    home = tmp_path_factory.mktemp("code-server")
    editor = CodeServer(program("code-server", "code-server"), home, str(on_path), package())
    with editor.running():
        yield editor


# Not for the session: Playwright holds this thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def open_window(editor: CodeServer, browser: Browser, tmp_path: Path) -> Iterator[Opener]:
    # Trust is kept by the browser, so each context starts without any.
    with browser.new_context() as context:
        page = context.new_page()
        yield lambda workspace: Window(page, editor.address, workspace)
        # pytest shows these only after a failure.
        print(editor.logs(), page.locator("body").inner_text(), sep="\n")
    editor.end_windows()


@pytest.fixture
def project(tmp_path: Path) -> Path:
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "train.py").write_text(BUGGY)
    configure(folder, {})
    return folder


def server_of(editor: CodeServer, start: Path, besides: int = 0) -> int:
    """Waits until exactly one server runs, whose command holds `start`. Gives its process."""

    def find() -> int:
        found = editor.processes("server")
        is_it = len(found) == 1 and str(start) in found[0].command and found[0].id != besides
        return found[0].id if is_it else 0

    return until(find, f"one server, run by {start}")


def test_findings_fixes_settings_and_restarts(
    open_window: Opener, editor: CodeServer, project: Path, on_path: Path
) -> None:
    venv.create(project / ".venv", symlinks=True)
    window = open_window(project)
    window.trust()
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    expect(window.status).to_contain_text("torchleaf: .venv")
    first = server_of(editor, on_path / "python3")
    expect(window.code).to_contain_text("not a leaf")
    expect(window.hover(6, 7, "requires_grad")).to_contain_text("is not a leaf tensor")

    window.change_settings(
        project, {"torchleaf.severity": {"non-leaf-grad": "error"}}, window.errors
    )
    window.change_settings(project, {"torchleaf.inlayHints": "off"}, window.warnings)
    expect(window.code).not_to_contain_text("not a leaf")
    assert server_of(editor, on_path / "python3") == first

    os.kill(first, signal.SIGKILL)
    second = server_of(editor, on_path / "python3", besides=first)
    window.act(3, 42, SAFE_FIX)
    expect(window.code).to_contain_text("requires_grad_()")
    expect(window.warnings).to_have_count(0)
    assert window.save(project / "train.py") == FIXED

    window.run("torchleaf: Restart Server")
    server_of(editor, on_path / "python3", besides=second)
    window.run("File: New Untitled Text File")
    window.set_language("Python")
    window.page.keyboard.insert_text(BUGGY)
    expect(window.warnings).to_have_count(1)
    window.run("torchleaf: Apply All Safe Fixes")
    expect(window.code).to_contain_text("torch.randn(3).cuda().requires_grad_()")

    window.run("torchleaf: Show Log")
    expect(window.page.locator(".output-view")).to_contain_text("launch.py")


def test_the_graph_follows_edits_and_themes_and_jumps(open_window: Opener, project: Path) -> None:
    markup = "<img src=x onerror=alert(1)>"
    (project / "train.py").write_text(BUGGY.replace("(w * w)", f"(w * len('{markup}'))"))
    window = open_window(project)
    window.open("train.py")  # Untrusted, since nothing runs.
    expect(window.warnings).to_have_count(1)
    nodes = window.graph(6, 7, "leaf lost")
    expect(nodes).to_have_count(4)
    expect(nodes.filter(has_text="<img src=x")).to_have_count(1)
    expect(window.panel.locator("img")).to_have_count(0)
    page = window.panel.locator("body")
    assert page.evaluate(INLINE_SCRIPT) == "refused"

    def is_text_lighter_than_boxes() -> bool:
        text, box = (nodes.locator(part).first.evaluate(BRIGHTNESS) for part in (".strong", ".box"))
        assert abs(text - box) > 100
        return bool(text > box)

    assert is_text_lighter_than_boxes()
    light = window.panel.locator("body.vscode-light")
    window.change_settings(project, {"workbench.colorTheme": "Default Light Modern"}, light)
    assert not is_text_lighter_than_boxes()

    nodes.filter(has_text="loss.backward()").click()
    expect(window.cursor).to_contain_text("Ln 5, Col 16 (15 selected)")

    window.go_to(1, 1)
    window.page.keyboard.insert_text("# Two more\n# lines\n")
    expect(nodes.filter(has_text="leaf lost")).to_contain_text("line 5, cuda")
    window.act(5, 42, SAFE_FIX)
    expect(nodes.filter(has_text="leaf lost")).to_have_count(0)
    expect(window.panel.locator(".leaf:has(.subject)")).to_contain_text("lands here")

    window.go_to(6, 1)
    function = "def f(x): inner = x * 2; return inner.sum()"
    window.page.keyboard.insert_text(f"{function}\ny = f(w)\ny.backward()\n")
    nodes.filter(has_text="f(w)").locator(".opener").click()
    expect(nodes.filter(has_text="x * 2")).to_have_count(1)
    window.panel.get_by_role("button", name="Close what was opened last").click()
    expect(nodes.filter(has_text="x * 2")).to_have_count(0)
    picture = window.panel.locator("svg")
    before = picture.bounding_box()
    for _ in range(4):
        window.panel.get_by_role("button", name="Zoom in").click()
    zoomed, frame = picture.bounding_box(), window.panel.locator("#picture").bounding_box()
    assert zoomed["width"] > 2 * before["width"]
    window.drag(frame["x"] + 200, frame["y"] + 200, down=-50)
    until(lambda: picture.bounding_box()["y"] < zoomed["y"] - 40, "the picture to be dragged")

    window.run("View: Focus First Editor Group")
    window.go_to(1, 1)
    window.page.keyboard.press("Control+a")
    window.page.keyboard.insert_text("pass")
    expect(page).to_contain_text("This is an earlier picture: no tensor is known here")


def test_params_link_to_causes_and_follow_edits(open_window: Opener, project: Path) -> None:
    (project / "train.py").write_text(MODEL)
    window = open_window(project)
    window.open("train.py")  # Untrusted, since nothing runs.
    window.hover(5, 3, "2 will not learn (2 cut off), 2 learn")
    window.page.keyboard.press("Escape")
    window.go_to(1, 1)
    window.run("torchleaf: Show What Will Learn")
    page = window.panel.locator("body")
    expect(page).to_contain_text("net (line 4): 2 will not learn (2 cut off), 2 learn")
    expect(page).to_contain_text("<img src=x>")
    expect(window.panel.locator("img")).to_have_count(0)

    window.panel.get_by_role("link", name="line 6: `.detach` cuts the graph").click()
    expect(window.cursor).to_contain_text("Ln 6, Col 52 (42 selected)")
    window.page.keyboard.insert_text('net["<img src=x>"](torch.ones(2))')
    expect(page).to_contain_text("net (line 4): all learn")


def test_observe_needs_trust_is_cancelled_and_then_run(open_window: Opener, project: Path) -> None:
    (project / "train.py").write_text(SCRIPT)
    configure(project, {"torchleaf.python": sys.executable})
    window = open_window(project)
    window.open("train.py")
    window.run("torchleaf: Observe This Script")
    expect(window.notifications.filter(has_text="not trusted").first).to_be_visible()
    window.trust()
    window.open("train.py")

    def observe(args: str) -> None:
        window.go_to(1, 1)
        window.run("torchleaf: Observe This Script")
        box = window.page.get_by_placeholder("Its arguments")
        box.fill(args)
        box.press("Enter")

    observe("'never ends'")
    expect(window.notifications.filter(has_text="1 of 3 steps")).to_be_visible()
    window.page.get_by_role("button", name="Cancel").click()
    process = Path("/proc", (project / "pid").read_text())
    until(lambda: not process.exists(), "the script's end")
    observe("round")
    page = window.panel.locator("body")
    expect(page).to_contain_text("The script was stopped after 3 optimizer steps")
    expect(window.warnings).to_have_count(1)
    window.hover(8, 5, "Observed: shape [5, 2], float32, on cpu")
    window.page.keyboard.press("Escape")
    window.panel.get_by_role("link", name="is zero").first.click()
    expect(window.cursor).to_contain_text("Ln 8")
    window.go_to(8, 5)  # The cursor moves before the keyboard's focus has left the panel.
    expect(window.page.locator(".editor-instance .monaco-editor.focused")).to_be_visible()
    window.page.keyboard.insert_text("other = ")
    expect(page).to_contain_text("The code has changed since this run")
    expect(window.warnings).to_have_count(0)


def test_a_probe_asks_for_arguments_and_observe_shares_them(
    open_window: Opener, project: Path
) -> None:
    script = BUGGY.replace("torch\n", "sys, torch\n", 1).replace("(3,", "(int(sys.argv[1]),")
    (project / "train.py").write_text(script)
    configure(project, {"torchleaf.python": sys.executable})
    window = open_window(project)
    window.trust()
    window.open("train.py")
    window.go_to(3, 1)
    window.run("torchleaf: Probe This Tensor")
    window.message("lacks an argument").get_by_role("button", name="Set Arguments").click()
    box = window.page.get_by_placeholder("Its arguments")
    box.fill("5")
    box.press("Enter")
    window.message("arguments were 5").get_by_role("button", name="Show Details").click()
    comments = window.page.locator('.monaco-editor[data-uri^="torchleaf:"] .view-line')
    expect(comments.first).to_have_text(re.compile(r"^#\sProbe\sobserved.{20,42}$"))

    window.go_to(1, 1)
    window.run("torchleaf: Observe This Script")
    expect(box).to_have_value("5")
    box.press("Enter")
    warning = window.panel.locator("main div").filter(has_text="UserWarning")
    expect(warning).to_have_css("white-space", "pre-wrap")


def test_fix_all_on_saving_a_file_and_a_notebook(open_window: Opener, project: Path) -> None:
    head, cause, tail = BUGGY[:12], BUGGY.splitlines()[2], BUGGY.split("\n", 3)[3].strip()
    other = "v = torch.rand(2, requires_grad=True).cuda()\nv.sum().backward()\nprint(v.grad)"
    sources = [f"%matplotlib inline\n{head}", "# Notes", cause, tail, other]
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [{**code, "source": source} for source in sources]
    cells[1] = {"cell_type": "markdown", "metadata": {}, "source": sources[1]}
    metadata = {"language_info": {"name": "python"}}
    notebook = project / "lab.ipynb"
    notebook.write_text(
        json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})
    )
    # Both at once: the notebook is fixed as a whole, and then every cell is asked again.
    configure(
        project,
        {
            "editor.codeActionsOnSave": {"source.fixAll.torchleaf": "explicit"},
            "notebook.codeActionsOnSave": {"notebook.source.fixAll.torchleaf": "explicit"},
        },
    )
    window = open_window(project)
    window.trust()
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    assert window.save(project / "train.py") == FIXED

    window.open("lab.ipynb")
    squiggles = window.page.locator(".notebookOverlay .code-cell-row .squiggly-warning")
    expect(squiggles).to_have_count(2)
    saved = json.loads(window.save(notebook))
    sources[2] = FIXED.splitlines()[2]
    sources[4] = other.replace("(2, requires_grad=True).cuda()", "(2).cuda().requires_grad_()")
    assert ["".join(cell["source"]) for cell in saved["cells"]] == sources
    expect(squiggles).to_have_count(0)

    window.page.locator(".notebookOverlay .view-line").filter(has_text="loss.backward").click()
    window.run("torchleaf: Show the Graph")
    window.panel.locator(".leaf").filter(has_text="cell 3, line 1").click()
    expect(window.page.locator(".code-cell-row.focused")).to_contain_text("torch.randn")


def test_a_long_notebook_that_starts_with_markdown(
    open_window: Opener, editor: CodeServer, project: Path, on_path: Path
) -> None:
    sources = [BUGGY, *(f"x = {n}" for n in range(60)), re.sub(r"\bw\b", "v", BUGGY)]
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [{"cell_type": "markdown", "metadata": {}, "source": "# Title"}]
    cells += [{**code, "source": source} for source in sources]
    metadata = {"language_info": {"name": "python"}}
    notebook = project / "lab.ipynb"
    notebook.write_text(
        json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})
    )
    configure(project, {"notebook.codeActionsOnSave": {"notebook.source.fixAll": "explicit"}})
    window = open_window(project)
    window.trust()
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    window.run("View: Close All Editors")
    window.open("lab.ipynb")
    # The last cell is far out of view.
    problems = window.page.locator('[id="status.problems"]')
    expect(problems).to_have_attribute("aria-label", re.compile("Warnings: 2"))
    # The first save starts the Markdown extension, which ends the wait for a slow server.
    os.kill(server := server_of(editor, on_path / "python3"), signal.SIGSTOP)
    try:
        window.save(notebook)
    finally:
        os.kill(server, signal.SIGCONT)
    until(lambda: notebook.read_text().count(".cuda().requires_grad_()") == 2, "both fixes")


def test_a_wrong_setting_has_a_button_and_shows_in_the_status(
    open_window: Opener, project: Path
) -> None:
    for name in ("env-one", "env-two"):
        venv.create(project / name, symlinks=True)
    settings = project / "torchleaf.toml"
    settings.write_text('python = "env-one"')
    window = open_window(project)
    window.trust()
    window.open("train.py")
    expect(window.status).to_contain_text("env-one")
    window.rewrite(settings, 'python = "env-two"', window.status.filter(has_text="env-two"))

    window.go_to(6, 7)
    window.run("torchleaf: Probe This Tensor")
    window.message("torch is not installed").get_by_role("button", name="Open Setting").click()
    expect(window.page.locator(".settings-editor")).to_contain_text("@id:torchleaf.python")
    window.page.keyboard.press("Escape")
    window.run("View: Close All Editors")

    window.open("train.py")
    window.rewrite(settings, 'python = "./gone"', window.status.locator(".codicon-warning"))
    window.message("does not exist").get_by_role("button", name="Open File").click()
    expect(window.code).to_contain_text("./gone")


def test_closed_files_by_the_command_and_by_the_mode(open_window: Opener, project: Path) -> None:
    (project / "other.py").write_text(BUGGY)
    window = open_window(project)
    problems = window.page.locator('[id="status.problems"]')
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    window.run("torchleaf: Check the Workspace")
    expect(window.notifications.filter(has_text="2 findings in 2 files")).to_be_visible()
    expect(problems).to_have_attribute("aria-label", re.compile("Warnings: 2"))
    window.open("other.py")
    expect(window.warnings).to_have_count(1)
    window.run("View: Close All Editors")
    expect(problems).to_have_attribute("aria-label", re.compile("Warnings: 2"))

    (project / "new.py").write_text(BUGGY)
    three = problems.filter(has_text="3")
    window.change_settings(project, {"torchleaf.diagnosticMode": "workspace"}, three)


def test_an_untrusted_workspace_is_analysed_but_nothing_of_it_runs(
    open_window: Opener, editor: CodeServer, project: Path, on_path: Path
) -> None:
    trace, own = project.parent / "trace", project / "own-program"
    own.write_text(f'#!/bin/sh\necho "$@" >> {trace}\nexit 1\n')
    own.chmod(0o755)
    configure(project, {"torchleaf.python": str(own), "torchleaf.serverPath": str(own)})
    (project / "torchleaf.toml").write_text('python = "./own-program"\n')
    # As after activating the project's environment: the first Python on PATH is its own.
    outside = (on_path / "python3").rename(on_path / "python")
    (on_path / "python3").symlink_to(own)
    window = open_window(project)
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    expect(window.status).to_contain_text("no probes")
    server_of(editor, outside)
    window.go_to(6, 7)
    window.run("torchleaf: Probe This Tensor")
    window.message("not trusted")
    assert not trace.exists()

    window.trust()
    window.message("cannot start")
    assert "--version" in trace.read_text()

    installed = Path(sysconfig.get_path("scripts")) / "torchleaf"
    window.open("train.py")
    expect(window.status).to_contain_text("stopped")
    window.change_settings(project, {"torchleaf.serverPath": str(installed)}, window.warnings)
    server_of(editor, installed)


def test_no_python_then_one_for_each_folder_and_a_probe(
    open_window: Opener, editor: CodeServer, project: Path, on_path: Path
) -> None:
    (on_path / "python3").unlink()
    second = project.parent / "second"
    second.mkdir()
    (second / "other.py").write_text(BUGGY)
    environment(second / "env-two")
    configure(second, {"torchleaf.python": "env-two"})
    workspace = project.parent / "both.code-workspace"
    workspace.write_text(json.dumps({"folders": [{"path": "project"}, {"path": "second"}]}))
    window = open_window(workspace)
    window.trust()
    window.open("train.py")
    expect(window.status).to_contain_text("stopped")
    window.message("Install Python 3.10")

    python = environment(project / "env-one")
    setting = "${workspaceFolder}/env-one/bin/python"
    window.change_settings(project, {"torchleaf.python": setting}, window.warnings)
    expect(window.status).to_contain_text("env-one")
    server_of(editor, python)
    window.open("other.py")
    expect(window.status).to_contain_text("env-two")
    expect(window.warnings).to_have_count(1)

    window.act(6, 7, "Probe")
    expect(window.message("observed on cuda:0")).to_contain_text("not a leaf")
    assert (second / "env-two" / "ran").exists()
    assert not (project / "env-one" / "ran").exists()
    window.go_to(6, 7)
    window.run("torchleaf: Verify the Fix")
    fixes = window.page.locator(".quick-input-list .label-name")
    expect(fixes).to_contain_text([SAFE_FIX, "Move `device=`"])
    fixes.first.click()
    verified = window.message("Before the fix")
    expect(verified).to_contain_text(re.compile(r"requires_grad_\(\) last.*w is a leaf"))
    window.run("torchleaf: Show the Slice")
    script = window.page.locator('.monaco-editor[data-uri^="torchleaf:"]')
    expect(script).to_contain_text("import torch")


def test_the_python_extension_chooses_the_interpreter(
    browser: Browser, project: Path, on_path: Path, tmp_path: Path
) -> None:
    found = list(TOOLS.glob("vscode-python/share/code-server/extensions/ms-python.python-*"))
    if not found:
        missing("the Python extension is not installed")
    one, two = (environment(tmp_path / name) for name in ("env-one", "env-two"))
    settings = {"python.languageServer": "None", "python.experiments.enabled": False}
    configure(project, {**settings, "python.defaultInterpreterPath": str(one)})
    code_server = program("code-server", "code-server")
    editor = CodeServer(code_server, tmp_path / "home", str(on_path), package(), found)
    with editor.running(), browser.new_context() as context:
        window = Window(context.new_page(), editor.address, project)
        window.trust()
        window.open("train.py")
        expect(window.status).to_contain_text("env-one")
        expect(window.warnings).to_have_count(1)
        window.select_interpreter(two)
        expect(window.status).to_contain_text("env-two")


def test_the_environments_extension_chooses_the_interpreter(
    browser: Browser, project: Path, on_path: Path, tmp_path: Path
) -> None:
    """That extension is in no package registry, so one with its name and API stands in for it."""
    for name in ("env-one", "env-two"):
        venv.create(project / name, symlinks=True)
    stand_in = tmp_path / "ms-python.vscode-python-envs-1.0.0"
    stand_in.mkdir()
    manifest = {"publisher": "ms-python", "name": "vscode-python-envs", "version": "1.0.0"}
    command = {"command": "stand-in.switch", "title": "Switch the Environment"}
    more = {"engines": {"vscode": "^1.91.0"}, "main": "main.js", "activationEvents": []}
    (stand_in / "package.json").write_text(
        json.dumps({**manifest, **more, "contributes": {"commands": [command]}})
    )
    (stand_in / "main.js").write_text(ENVIRONMENTS)
    code_server = program("code-server", "code-server")
    editor = CodeServer(code_server, tmp_path / "home", str(on_path), package(), [stand_in])
    with editor.running(), browser.new_context() as context:
        window = Window(context.new_page(), editor.address, project)
        window.trust()
        window.open("train.py")
        expect(window.status).to_contain_text("env-one")
        window.run("Switch the Environment")
        expect(window.status).to_contain_text("env-two")
