"""Builds small projects and environments on disk."""

from __future__ import annotations

import ast
from pathlib import Path
from textwrap import dedent

from torchleaf.project.files import read_file
from torchleaf.source.text import Source

SITE = "lib/python3.12/site-packages"


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8", newline="\n")


def executable(path: Path, text: str = "#!/bin/sh\n") -> Path:
    write(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def make_venv(prefix: Path, packages: dict[str, str] | None = None) -> Path:
    write(prefix, {"pyvenv.cfg": "version = 3.12.1\n"})
    executable(prefix / "bin/python")
    (prefix / SITE).mkdir(parents=True)
    write(prefix / SITE, packages or {})
    return prefix


def read(path: Path) -> Source:
    return read_file(path).source


def revealed(source: Source) -> ast.expr:
    """The expression inside `reveal(...)`."""
    (call,) = (
        node
        for node in ast.walk(source.parsed.tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "reveal"
    )
    return call.args[0]
