"""Assembles the table and writes it."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from scripts.operator_table import catalogue, facts, schemas
from torchleaf.operators import table


@contextmanager
def quiet_torch() -> Iterator[None]:
    """One thread, no warnings, and the caller's random state left as it was."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.set_num_threads(threads)


def declared_entries() -> dict[str, Any]:
    """The entries that are read from torch without running anything."""
    keywords = dict.fromkeys(
        ("torch.tensor", "torch.asarray", "Tensor.new_tensor"), " ".join(schemas.OPTIONS)
    )
    keywords["torch.as_tensor"] = "device dtype"
    for name in catalogue.public_names():
        if catalogue.reason_left_out(name) in (None, "not covered"):
            options = {option for each in schemas.overloads(name) for option in each.options}
            if options:
                keywords[name] = " ".join(sorted(options))
    return {
        "attributes": {"Tensor": [name for name in dir(torch.Tensor) if not name.startswith("_")]},
        "keywords": keywords,
        **{name: schemas.layer_entry(name) for name in catalogue.layer_names()},
    }


def operator_entries(names: Iterable[str]) -> dict[str, Any]:
    with quiet_torch():
        return {name: facts.operator_entry(name) for name in names}


def read() -> dict[str, Any]:
    return {name: table.entry(name) for name in json.loads(table.PATH.read_text())}


def write(entries: dict[str, Any]) -> None:
    first_with: dict[str, str] = {}
    lines = []
    for name in sorted(name for name in entries if entries[name] is not None):
        text = json.dumps(entries[name], separators=(",", ":"))
        owner = first_with.setdefault(text, name)
        lines.append(f'"{name}":{text if owner == name else json.dumps(owner)}')
    table.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
