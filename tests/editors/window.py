"""One VS Code window, driven by keys and clicks as a user would."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Locator, Page, expect
from playwright.sync_api import TimeoutError as TooLate

from tests.editors.code_server import PATIENCE_SECONDS, until

expect.set_options(timeout=PATIENCE_SECONDS * 1000)
_GLANCE_MS = 4000


class Window:
    def __init__(self, page: Page, address: str, workspace: Path) -> None:
        self.page = page
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        kind = "folder" if workspace.is_dir() else "workspace"
        page.goto(f"http://{address}/?{urlencode({kind: workspace})}")
        self.status = page.locator('[id="torchleaf.torchleaf.status"]')
        self.editor = page.locator(".editor-group-container.active .editor-instance")
        self.code = self.editor.locator(".view-lines")
        self.warnings = page.locator(".editor-group-container.active .squiggly-warning")
        self.errors = page.locator(".editor-group-container.active .squiggly-error")
        self.notifications = page.locator(".notification-list-item-message")
        self.cursor = page.locator('[id="status.editor.selection"]')
        # A notebook has a webview too.
        own = page.frame_locator('iframe.webview.ready[src*="extensionId=torchleaf"]')
        self.panel = own.frame_locator("#active-frame")
        expect(page.locator(".explorer-item").first).to_be_visible()

    def run(self, command: str) -> None:
        self._pick(f">{command}", command)

    def open(self, name: str) -> None:
        item = self.page.locator(".explorer-item").get_by_text(name, exact=True)
        tab = self.page.locator(".editor-group-container.active .tab.active").filter(has_text=name)
        # The rows move while the window loads, so a click may miss.
        self._repeat(item.click, tab)

    def go_to(self, line: int, column: int) -> None:
        self._pick(f":{line}:{column}", f"line {line}")

    def set_language(self, name: str) -> None:
        self.run("Change Language Mode")
        box = self.page.get_by_placeholder("Select Language Mode")
        box.fill(name)
        self.page.locator(".quick-input-list .label-name").get_by_text(name, exact=True).click()
        expect(self.page.locator('[id="status.editor.mode"]')).to_have_text(name)

    def select_interpreter(self, python: Path) -> None:
        """In the Python extension, whose list shifts as it finds more environments."""
        path = self.page.get_by_placeholder("Enter path to a Python interpreter")

        def ask() -> None:
            self.run("Python: Select Interpreter")
            row = self.page.locator(".quick-input-list").get_by_text("Enter interpreter path")
            with suppress(TooLate):
                row.click(timeout=_GLANCE_MS)

        self._repeat(ask, path)
        path.fill(str(python))
        path.press("Enter")

    def trust(self) -> None:
        restricted = self.page.locator('[id="status.workspaceTrust"]')
        restricted.click()
        self.page.get_by_role("button", name=re.compile(r"^Trust\b")).first.click()
        expect(restricted).to_have_count(0)
        self.run("View: Close All Editors")
        expect(self.page.locator(".workspace-trust-editor")).to_have_count(0)

    def hover(self, line: int, column: int, text: str) -> Locator:
        """The hover at a place, once it has the text."""
        hover = self.page.locator(".monaco-hover:visible").filter(has_text=text)

        def ask() -> None:
            self.go_to(line, column)
            self.run("Show or Focus Hover")

        self._repeat(ask, hover)
        return hover

    def actions(self, line: int, column: int, title: str) -> Locator:
        """Opens the lightbulb's menu, and gives the row that starts with the title."""
        start = re.compile(rf"^\s*{re.escape(title)}")
        row = self.page.locator(".action-widget .monaco-list-row").filter(has_text=start)

        def ask() -> None:
            self.go_to(line, column)
            self.page.keyboard.press("Control+Period")

        self._repeat(ask, row)
        return row

    def act(self, line: int, column: int, title: str) -> None:
        row = self.actions(line, column, title)
        # The menu is covered until the mouse has moved.
        row.hover(force=True)
        self.page.mouse.move(*_middle(row), steps=2)
        row.click()

    def graph(self, line: int, column: int, text: str) -> Locator:
        """Opens the graph through a tensor, and gives its nodes once one has the text."""
        self.go_to(line, column)
        self.run("torchleaf: Show the Graph")
        nodes = self.panel.locator(".node")
        expect(nodes.filter(has_text=text).first).to_be_visible()
        return nodes

    def change_settings(self, folder: Path, settings: dict[str, object], effect: Locator) -> None:
        """Writes them again until they show, since the file may not be watched yet."""
        self._repeat(lambda: configure(folder, settings), effect.first)

    def rewrite(self, path: Path, text: str, effect: Locator) -> None:
        self._repeat(lambda: path.write_text(text), effect.first)

    def message(self, text: str) -> Locator:
        """Finds it in the list of all notifications, since Escape or time takes a toast away."""
        listed = self.page.locator(".notifications-center.visible .notification-list-item")
        message = listed.filter(has_text=text).first
        self._repeat(lambda: self.run("Notifications: Show Notifications"), message)
        return message

    def drag(self, x: float, y: float, down: float) -> None:
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x, y + down, steps=5)
        self.page.mouse.up()

    def save(self, path: Path) -> str:
        """The file's text, once saving has changed it."""
        before = path.read_text()
        self.run("File: Save")
        return until(lambda: (now := path.read_text()) != before and now, f"{path.name} to change")

    def _pick(self, typed: str, label: str) -> None:
        box = self.page.locator(".quick-input-box input")
        rows = self.page.locator(".quick-input-list .monaco-list-row")
        pattern = re.escape(label) if typed.startswith(":") else f"^{re.escape(label)}$"
        row = rows.locator(".label-name").filter(has_text=re.compile(pattern)).first

        def choose() -> bool:
            # A part of the window that is still loading may take the focus, and so close the box.
            try:
                self.page.keyboard.press("F1")
                box.fill(typed, timeout=_GLANCE_MS)
                expect(row).to_be_visible(timeout=_GLANCE_MS)
                row.click(timeout=5 * _GLANCE_MS)
            except (AssertionError, TooLate):
                self.page.keyboard.press("Escape")  # An open box keeps its old list of commands.
                return False
            return True

        until(choose, f"{label!r} to be offered")

    def _repeat(self, ask: Callable[[], object], answer: Locator) -> None:
        """Asks until answered: a popup is not renewed when the server has more to say."""

        def is_answered() -> bool:
            ask()
            try:
                expect(answer).to_be_visible(timeout=_GLANCE_MS)
            except AssertionError:
                self.page.keyboard.press("Escape")
                return False
            return True

        until(is_answered, str(answer))


def _middle(element: Locator) -> tuple[float, float]:
    box = element.bounding_box()
    assert box is not None
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def configure(folder: Path, settings: dict[str, object]) -> None:
    (folder / ".vscode").mkdir(exist_ok=True)
    draft = folder / ".vscode" / "draft"
    draft.write_text(json.dumps(settings))
    draft.replace(draft.with_name("settings.json"))  # The editor must never read half of it.
