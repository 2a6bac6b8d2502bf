"""What a change gains and loses: findings and known facts, against those of another revision.

Real code has too few mistakes to show a loss, so a copy of the corpus is given some hundreds.
Exits 1 if fewer findings, or fewer facts, are left than before.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import inputs
from scripts.corpus import ROOT

_SHARE = 0.4
_SHOWN = 20
_MISTAKES = [
    (r"nn\.ModuleList\(", "list("),
    (r"nn\.ModuleDict\(", "dict("),
    (r", *device=[\w.]+(?=[,)])", ""),
    (r"\.(?:to\((?:self\.)?_?device\)|cuda\(\)|cpu\(\)|detach\(\))", ""),
    (r"(= *[\w.]*Parameter\(.*\)|requires_grad=True\))$", r"\1.cuda()"),
    (r"(\.requires_grad_\((?:True)?\))$", r"\1 * 2"),
    (r"with torch\.no_grad\(\):", "if True:"),
    (r"@torch\.no_grad\(\)|\.data(?=\.\w+_\(| [-+*]=)|, *retain_graph=True", ""),
    (r"^( +)(\w+) = (\2\.(?:to|cuda)\()", r"\1\3"),
    (r"\.requires_grad = ", ".require_grad = "),
    (r"^( +)(\w+\.backward\(\))$", r"\1\2; \2"),
]

Answers = dict[str, dict[str, object]]
"""For "findings" and for "facts": each one's value, by its place."""


def with_mistakes(text: str, chance: random.Random) -> str:
    def perhaps(replacement: str, match: re.Match[str]) -> str:
        return match.expand(replacement) if chance.random() < _SHARE else match[0]

    for pattern, replacement in _MISTAKES:
        text = re.sub(pattern, partial(perhaps, replacement), text, flags=re.MULTILINE)
    return text


def _copy(requirements: Sequence[str], folder: Path) -> None:
    for path in (one for requirement in requirements for one in inputs.files_of(requirement)):
        name = path.relative_to(inputs.root_of(path)).as_posix()
        text = with_mistakes(path.read_text(encoding="utf-8"), random.Random(name))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _answers(folder: Path, server: Path) -> Answers:
    command = [sys.executable, str(Path(__file__).with_name("answers.py")), str(folder)]
    environment = {**os.environ, "PYTHONPATH": str(server)}
    answers: Answers = json.loads(subprocess.check_output(command, env=environment))
    return answers


def compare(kind: str, old: dict[str, object], new: dict[str, object]) -> bool:
    lost = sorted(place for place, value in old.items() if new.get(place) != value)
    gained = sum(old.get(place) != value for place, value in new.items())
    print(f"{kind}: {len(old):,} before, {len(new):,} now; {len(lost)} lost, {gained} gained")
    for place in lost[:: len(lost) // _SHOWN + 1]:
        print(f"  - {place}: {old[place]}, now {new.get(place, 'nothing')}")
    return len(new) >= len(old)


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="a commit, to compare the working tree with")
    parser.add_argument("only", nargs="*", metavar="PACKAGE", help="default: the whole corpus")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name).resolve()
        archive = subprocess.run(
            ["git", "archive", options.revision, "server"], cwd=ROOT, stdout=subprocess.PIPE
        )
        if archive.returncode:
            parser.error(f"git cannot give {options.revision}")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        _copy(inputs.corpus(options.only), folder / "corpus")
        old, new = pool.map(
            partial(_answers, folder / "corpus"), [folder / "server", ROOT / "server"]
        )
    kept = [compare(kind, old[kind], new[kind]) for kind in old]
    return all(kept)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
