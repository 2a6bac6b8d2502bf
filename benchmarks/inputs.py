"""The real code that is measured. It is unpacked, never imported."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from scripts.corpus import PACKAGES, download
from torchleaf.project.discovery import discover
from torchleaf.project.files import is_notebook, read_file
from torchleaf.project.settings import Settings
from torchleaf.source.errors import SourceError

LARGE = "transformers==5.23.0"
SCRIPTS = "yolov5==7.0.14"
"""Unlike the corpus, it ships its training scripts."""

_IMPORTS_TORCH = re.compile(rb"^ *(import|from) torch\b", re.MULTILINE)


def corpus(only: Sequence[str] = ()) -> list[str]:
    """The pinned requirements: all, or those with the given names."""
    pinned = {name_of(one): one for one in PACKAGES.read_text(encoding="utf-8").split()}
    if unknown := set(only) - set(pinned):
        raise SystemExit(f"not in the corpus: {', '.join(unknown)}; it has {', '.join(pinned)}")
    return [pinned[name] for name in only or pinned]


def add_repositories(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--repositories",
        type=Path,
        metavar="FOLDER",
        help="a folder with a checkout of each repository in corpus/real/repositories.tsv",
    )


def repositories(folder: Path, only: Sequence[str] = ()) -> list[Path]:
    """All the checkouts, or those with the given names."""
    found = {path.name: path for path in sorted(folder.resolve().glob("*")) if path.is_dir()}
    if unknown := set(only) - set(found):
        raise SystemExit(f"not in {folder}: {', '.join(sorted(unknown))}")
    if not found:
        raise SystemExit(f"{folder} holds no repository")
    return [found[name] for name in only or found]


def name_of(requirement: str) -> str:
    return requirement.partition("==")[0]


def top_folders(requirement: str) -> list[Path]:
    return sorted(init.parent for init in download(requirement).glob("*/__init__.py"))


def files_of(requirement: str) -> list[Path]:
    return sorted(path for top in top_folders(requirement) for path in top.rglob("*.py"))


def programs(folders: list[Path], scratch: Path) -> list[Path]:
    """Each cell of a notebook is written out as a file."""
    found = discover(folders, lambda _: Settings()).files
    paths = [Path(path) for path in found if not is_notebook(path)]
    for path in filter(is_notebook, found):
        with suppress(SourceError):
            for cell in read_file(path).source.parts:
                paths.append(scratch / f"{len(paths)}.py")
                paths[-1].write_bytes(cell.text.encode(errors="replace"))
    return paths


def torch_files(requirements: Iterable[str]) -> list[Path]:
    """Those that import torch: the others give the analysis little to do."""
    paths = (path for requirement in requirements for path in files_of(requirement))
    return [path for path in paths if _IMPORTS_TORCH.search(path.read_bytes())]


def line_count(path: Path) -> int:
    return path.read_bytes().count(b"\n")


def nearest(paths: Iterable[Path], lines: int, count: int) -> list[Path]:
    """Those nearest to a length, and within a fifth of it."""
    ranked = sorted((abs(line_count(path) - lines), path) for path in paths)
    return [path for distance, path in ranked[:count] if distance <= lines / 5]


def training_script() -> Path:
    return download(SCRIPTS) / "yolov5" / "train.py"


def root_of(path: Path) -> Path:
    """The folder that an editor would have open: the one above the top-level package."""
    packages = [folder for folder in path.parents if (folder / "__init__.py").exists()]
    return packages[-1].parent if packages else path.parent
