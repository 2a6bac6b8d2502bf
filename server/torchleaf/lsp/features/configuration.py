"""The editor's settings: those given at the start, with the section `torchleaf` on top."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchleaf.lsp.session import Display, Session
from torchleaf.project.settings import describe_unknown

_SECTION = "torchleaf"
_OVERRIDES = ("select", "ignore", "severity", "python")
_HINT_LEVELS = ("off", "default", "all")
_MODES = ("openFiles", "workspace")
# Findings that the user has turned off should not flash by, but a silent client gets answers too.
_PATIENCE_SECONDS = 5.0


def register(session: Session) -> None:
    configuration = _Configuration(session)
    can_ask = session.capability("workspace.configuration")

    @session.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def changed(params: types.DidChangeConfigurationParams) -> None:
        if isinstance(params.settings, dict) and _SECTION in params.settings:
            configuration.apply(params.settings[_SECTION])
        elif can_ask:
            session.spawn(configuration.fetch())

    if session.capability("workspace.did_change_configuration.dynamic_registration"):
        method = types.WORKSPACE_DID_CHANGE_CONFIGURATION
        session.when_ready(lambda: session.subscribe(method, {"section": _SECTION}))
    if can_ask:
        session.when_ready(configuration.fetch)
        asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, configuration.stop_waiting)
    else:
        configuration.apply(None)


class _Configuration:
    def __init__(self, session: Session) -> None:
        self._session = session
        options = session.start.initialization_options
        self._initial = _given(
            options.get(_SECTION, options) if isinstance(options, dict) else None
        )
        self._overrides: dict[str, object] = {}
        self._problems: list[tuple[str, str]] = []
        self._turn = 0

    async def fetch(self) -> None:
        self._turn = turn = self._turn + 1
        asked = types.ConfigurationParams([types.ConfigurationItem(section=_SECTION)])
        section = None
        with suppress(JsonRpcException):
            section = next(
                iter(await self._session.workspace_configuration_async(asked) or ()), None
            )
        if turn == self._turn:
            self.apply(section)

    def stop_waiting(self) -> None:
        if not self._session.configured.is_set():
            self._use(self._initial)

    def apply(self, section: object) -> None:
        self._turn += 1  # An answer that is still on its way is older than this.
        self._use({**self._initial, **_given(section)})

    def _use(self, values: Mapping[str, object]) -> None:
        session = self._session
        display, problems = _display(values)
        overrides = {key: values[key] for key in _OVERRIDES if key in values}

        def override() -> None:
            session.analyst.preferences.override(overrides, session.root, problems)
            session.analyst.reload_settings()

        if (overrides, problems) != (self._overrides, self._problems):
            self._overrides, self._problems = overrides, problems
            session.change(override)
        session.probe_settings = values.get("probe")
        before, session.display = session.display, display
        if display.inlay_hints != before.inlay_hints and session.configured.is_set():
            session.refresh_hints()
        if display.diagnostic_mode != before.diagnostic_mode:
            session.files_changed.set()
        session.configured.set()


def _given(section: object) -> dict[str, object]:
    """Editors send an empty value for a setting that the user has not touched."""
    items = section.items() if isinstance(section, dict) else ()
    return {key: value for key, value in items if value not in (None, "", [], {})}


def _display(values: Mapping[str, object]) -> tuple[Display, list[tuple[str, str]]]:
    problems, usual = [], Display()
    hover = values.get("hover", usual.hover)
    if not isinstance(hover, bool):
        problems.append(("hover", "'hover' must be true or false"))
        hover = usual.hover
    hints = values.get("inlayHints", usual.inlay_hints)
    level = ("default" if hints else "off") if isinstance(hints, bool) else str(hints)
    if level not in _HINT_LEVELS:
        problems.append(("inlayHints", describe_unknown("value", level, _HINT_LEVELS)))
        level = usual.inlay_hints
    mode = str(values.get("diagnosticMode", usual.diagnostic_mode))
    if mode not in _MODES:
        problems.append(("diagnosticMode", describe_unknown("value", mode, _MODES)))
        mode = usual.diagnostic_mode
    return Display(hover, level, mode), problems
