"""Reads settings from the nearest `torchleaf.toml` or `pyproject.toml`."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from torchleaf.project.disk import absolute
from torchleaf.project.patterns import invalid_patterns

SEVERITIES = ("error", "warning", "hint")
FILE_NAMES = ("torchleaf.toml", "pyproject.toml")
"""The files that can hold settings. In one folder, the first wins."""
RUN_ONLY_RULES = ("no-update", "non-finite-gradient", "wrong-derivative", "zero-gradient")
"""Only `observe` reports these."""
_KEYS = ("select", "ignore", "exclude", "python", "severity")


class SettingsError(Exception):
    """One line that says where the settings are wrong, and how."""


class Fault(NamedTuple):
    """An entry, or a whole file, that had to be left out."""

    text: str
    """One line that says where, and how."""
    path: str | None = None
    """The file that holds it."""
    word: str = ""
    """What to look for in that file."""


class Settings(NamedTuple):
    select: frozenset[str] | None = None
    """None means every rule."""
    ignore: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    """Patterns as in `.gitignore`, relative to `folder`."""
    python: str | None = None
    """An absolute path, or the name of a command."""
    severity: tuple[tuple[str, str], ...] = ()
    folder: str | None = None
    """The folder of the file that these came from."""
    faults: tuple[Fault, ...] = ()

    def enabled(self, rule: str) -> bool:
        return rule not in self.ignore and (self.select is None or rule in self.select)

    def selected(self, rule: str) -> bool:
        """Whether the user asked for the rule by name."""
        return self.select is not None and self.enabled(rule)

    def severity_of(self, rule: str, default: str) -> str:
        return dict(self.severity).get(rule, default)


class SettingsLoader:
    """Finds the settings for each file, and remembers them for each folder.

    `overrides` has the keys of the settings file, and None stands for a key left out. Messages
    call it `origin`, and its relative `python` starts at `base` (default: the working folder).
    A fault raises SettingsError, unless `lenient` asks for the valid entries beside it.
    """

    def __init__(
        self,
        rules: Iterable[str],
        overrides: Mapping[str, object] | None = None,
        origin: str = "command line",
        base: str | None = None,
        lenient: bool = False,
    ) -> None:
        self._rules = frozenset(rules).union(RUN_ONLY_RULES)
        self._origin = origin
        self._lenient = lenient
        given = {key: value for key, value in (overrides or {}).items() if value is not None}
        reader = _Reader(self._rules, origin, None, absolute(base or os.curdir))
        self._overrides = self._checked(reader.settings(given))
        self._by_folder: dict[str, Settings] = {}

    def for_file(self, path: str | os.PathLike[str]) -> Settings:
        return self.for_folder(os.path.dirname(absolute(os.fspath(path))))

    def for_folder(self, folder: str | os.PathLike[str]) -> Settings:
        folder = absolute(os.fspath(folder))
        visited = []
        while (settings := self._by_folder.get(folder)) is None:
            visited.append(folder)
            path, found = _read_folder(folder, self._rules)
            parent = os.path.dirname(folder)
            if path is not None or parent == folder:
                settings = self._with_a_rule(_layer(found, self._overrides), found, path)
                break
            folder = parent
        self._by_folder.update(dict.fromkeys(visited, settings))
        return self._checked(settings)

    def clear(self) -> None:
        """Forgets what was read, for when a settings file changes."""
        self._by_folder.clear()

    def _checked(self, settings: Settings) -> Settings:
        if settings.faults and not self._lenient:
            raise SettingsError(settings.faults[0].text)
        return settings

    def _with_a_rule(self, settings: Settings, own: Settings, path: str | None) -> Settings:
        """A run of no rules would pass as clean. `own` is what the file at `path` says."""
        checked = self._rules.difference(RUN_ONLY_RULES)
        if not checked or any(map(settings.enabled, checked)):
            return settings
        if any(map(own.enabled, checked)):
            path = None
        if settings.select == frozenset():
            text = "'select' is empty, so no rule would run; name some, or leave it out to run all"
            settings = settings._replace(select=None)
        elif settings.select and settings.select.isdisjoint(checked):
            text = "only `observe` has the selected rules, so `check` would run none"
        else:
            text = "every selected rule is ignored too, so none would run"
        fault = Fault(f"{path or self._origin}: {text}", path, "select")
        return settings._replace(faults=(*settings.faults, fault))


def describe_unknown(kind: str, name: str, known: Collection[str]) -> str:
    """Says that `name` is no `kind`, and what was probably meant."""
    from difflib import get_close_matches

    close = get_close_matches(name.lower().replace("_", "-"), sorted(known), n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(known))}"
    return f"unknown {kind} {name!r}; {advice}"


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def _layer(below: Settings, above: Settings) -> Settings:
    # As in ruff, a new `select` starts afresh, so that it can turn on a rule the file ignores.
    afresh = above.select is not None
    return Settings(
        select=above.select if afresh else below.select,
        ignore=above.ignore if afresh else below.ignore | above.ignore,
        exclude=above.exclude or below.exclude,
        python=above.python or below.python,
        severity=tuple(sorted(dict(below.severity + above.severity).items())),
        folder=below.folder or (above.folder if above.exclude else None),
        faults=below.faults + above.faults,
    )


def _read_folder(folder: str, rules: frozenset[str]) -> tuple[str | None, Settings]:
    """With the file that holds them, if there is one."""
    for name in FILE_NAMES:
        path = os.path.join(folder, name)
        try:
            table = _read_table(path) if os.path.isfile(path) else None
        except SettingsError as error:
            return path, Settings(folder=folder, faults=(Fault(str(error), path),))
        if table is not None:
            return path, _Reader(rules, path, path, folder).settings(table)
    return None, Settings()


def _read_table(path: str) -> Mapping[str, object] | None:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    shared = os.path.basename(path) == "pyproject.toml"
    # This saves importing the parser, and other tools' mistakes are not ours to report.
    # Without its NULs, a file in UTF-16 is seen to be ours, and is refused below.
    if shared and b"torchleaf" not in data.replace(b"\0", b""):
        return None
    try:
        document = parse_toml(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    tools = document.get("tool")
    table = tools.get("torchleaf") if isinstance(tools, dict) else None
    if not shared:
        if table is not None:
            raise SettingsError(f"{path}: keys go at the top level, without [tool.torchleaf]")
        return document
    if table is not None and not isinstance(table, dict):
        raise SettingsError(f"{path}: 'tool.torchleaf' must be a table")
    return table


class _Reader:
    """Keeps each entry of a table that is valid, and notes each that is not."""

    def __init__(self, rules: frozenset[str], origin: str, path: str | None, folder: str) -> None:
        self._rules = rules
        self._origin = origin
        self._path = path
        self._folder = folder
        self._faults: list[Fault] = []

    def settings(self, table: Mapping[str, object]) -> Settings:
        for key in table:
            self._is_known("key", key, _KEYS)
        select = self._rule_names(table, "select")
        return Settings(
            # A list with no valid name says nothing of which rules are wanted.
            select=select if select or table.get("select") in ([], ()) else None,
            ignore=self._rule_names(table, "ignore"),
            exclude=self._patterns(self._strings(table, "exclude")),
            python=self._python(table.get("python")),
            severity=self._severities(table.get("severity", {})),
            folder=self._folder,
            faults=tuple(self._faults),
        )

    def _fault(self, word: str, text: str) -> None:
        self._faults.append(Fault(f"{self._origin}: {text}", self._path, word))

    def _is_known(self, kind: str, name: str, known: Collection[str]) -> bool:
        if name not in known:
            self._fault(name, describe_unknown(kind, name, known))
        return name in known

    def _rule_names(self, table: Mapping[str, object], key: str) -> frozenset[str]:
        names = self._strings(table, key)
        return frozenset(name for name in names if self._is_known("rule", name, self._rules))

    def _strings(self, table: Mapping[str, object], key: str) -> list[str]:
        value = table.get(key, ())
        items = value if isinstance(value, list | tuple) else [None]
        strings = [item for item in items if isinstance(item, str)]
        if len(strings) < len(items):
            is_one = isinstance(value, str) and value.isprintable()
            example = f', such as ["{value}"]' if is_one else ""
            self._fault(key, f"{key!r} must be a list of strings{example}")
        return strings

    def _patterns(self, written: list[str]) -> tuple[str, ...]:
        # People write "./data", which in a `.gitignore` matches nothing.
        patterns = tuple(line[1:] if line.startswith("./") else line for line in written)
        for pattern in invalid_patterns(patterns):
            self._fault("exclude", f"invalid 'exclude' pattern {pattern!r}")
        return patterns

    def _python(self, value: object) -> str | None:
        if value is None or value == "":
            return None
        if not isinstance(value, str) or "\0" in value:
            self._fault("python", "'python' must be a path, as a string")
            return None
        # Links are not resolved: an environment's interpreter is a link that leads out of it.
        path = os.path.normpath(os.path.join(self._folder, os.path.expanduser(value)))
        return path if os.path.dirname(value) or os.path.exists(path) else value

    def _severities(self, value: object) -> tuple[tuple[str, str], ...]:
        if not isinstance(value, dict):
            example = '{ lost-leaf = "warning" }'
            self._fault("severity", f"'severity' must be a table, such as {example}")
            return ()
        return tuple(
            (rule, level)
            for rule, level in value.items()
            if self._is_known("rule", rule, self._rules)
            and self._is_known("severity", str(level), SEVERITIES)
        )
