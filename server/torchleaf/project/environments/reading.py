"""Reads an environment's files and folders, any of which may be missing."""

from __future__ import annotations

import os
import re

from torchleaf.project.disk import stamp_of


def read_text(path: str) -> str:
    """A small file of an environment. Empty if it cannot be read."""
    if stamp_of(path).kind != "file":
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def list_folder(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def version_numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
