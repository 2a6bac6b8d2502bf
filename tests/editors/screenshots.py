"""Takes the pictures in docs/images: `python -m tests.editors.screenshots`, after `.ci/editors`."""

import os
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

from playwright.sync_api import Locator, expect, sync_playwright

from tests.editors.code_server import CodeServer
from tests.editors.tools import ROOT, package, program
from tests.editors.window import Window, configure
from tests.views.test_graph import TRANSFORMER

PROGRAM = """\
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
w = torch.randn(3, requires_grad=True).to(device)
loss = (w * w).sum()
loss.backward()
w.data -= 0.1 * w.grad
"""
MODEL = "import torch.nn.functional as F\nfrom torch import nn\n" + dedent(TRANSFORMER).replace(
    "self.mlp(mixed)", "self.mlp(mixed).detach()"
)
SETTINGS: dict[str, object] = {
    "breadcrumbs.enabled": False,
    "editor.lightbulb.enabled": "off",
    "editor.occurrencesHighlight": "off",
    "editor.hover.above": False,
    "torchleaf.python": sys.executable,
}
MARGIN = 12


def shoot(window: Window, name: str, *parts: Locator) -> None:
    """From the editor's top left corner, as far as the parts reach."""
    corner, *boxes = (box for part in (window.editor, *parts) if (box := part.bounding_box()))
    width = max(box["x"] + box["width"] for box in boxes) + MARGIN - corner["x"]
    height = max(box["y"] + box["height"] for box in boxes) + MARGIN - corner["y"]
    window.page.screenshot(
        path=ROOT / "docs" / "images" / f"{name}.png",
        clip={"x": corner["x"], "y": corner["y"], "width": width, "height": height},
        animations="disabled",
    )


def take_all(window: Window) -> None:
    window.trust()
    window.open("train.py")
    expect(window.warnings).to_have_count(1)
    expect(window.code).to_contain_text("not a leaf")
    code = window.editor.locator(".view-line > span").filter(has_text="randn")
    shoot(window, "finding", code, window.hover(7, 17, "requires_grad"))
    window.page.keyboard.press("Escape")
    window.actions(4, 5, "Call `requires_grad_")
    shoot(window, "fixes", code, window.page.locator(".action-widget").first)
    window.page.keyboard.press("Escape")
    window.go_to(7, 17)
    window.run("torchleaf: Probe This Tensor")
    shoot(window, "probe", code, window.hover(7, 17, "bserved on"))
    window.page.keyboard.press("Escape")
    window.run("Notifications: Clear All Notifications")
    window.run("View: Toggle Primary Side Bar Visibility")
    window.page.set_viewport_size({"width": 1680, "height": 720})
    window.graph(4, 1, "leaf lost")
    window.page.mouse.move(0, 0)
    shoot(window, "graph", window.panel.locator("svg"))


def take_model(window: Window) -> None:
    window.run("View: Close All Editors")
    window.page.set_viewport_size({"width": 1200, "height": 860})
    window.run("View: Toggle Primary Side Bar Visibility")
    window.open("model.py")
    window.run("View: Toggle Primary Side Bar Visibility")
    window.graph(len(MODEL.splitlines()) - 1, 5, "cuts the graph")
    window.page.wait_for_timeout(3000)  # It is laid out again for the panel's width.
    shoot(window, "graph-model", window.panel.locator("#picture"))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        project = Path(folder) / "project"
        project.mkdir()
        (project / "train.py").write_text(PROGRAM)
        (project / "model.py").write_text(MODEL)
        configure(project, SETTINGS)
        code_server = program("code-server", "code-server")
        editor = CodeServer(code_server, Path(folder) / "home", os.environ["PATH"], package())
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"))
        with editor.running():
            page = browser.new_page(device_scale_factor=1.5)
            window = Window(page, editor.address, project)
            take_all(window)
            take_model(window)


if __name__ == "__main__":
    main()
