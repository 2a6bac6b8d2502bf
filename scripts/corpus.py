"""Checks pinned packages, and torch itself, and shows how the findings differ from the record.

The packages are unpacked, never imported. Exits 1 if there is a difference or a crash.
"""

import argparse
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ROOT / "corpus" / "packages.txt"
RECORD = ROOT / "corpus" / "findings.tsv"
DOWNLOADS = ROOT / ".corpus"


def download(requirement: str) -> Path:
    folder = DOWNLOADS / requirement.replace("==", "-")
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        options = ["--quiet", "--no-deps", "--no-compile", "--only-binary", ":all:", "--upgrade"]
        install = [sys.executable, "-m", "pip", "install", *options, "--target", str(partial)]
        subprocess.run([*install, requirement], check=True)
        partial.rename(folder)
    return folder


def check(folder: Path, names: list[str], jobs: str | None) -> tuple[set[tuple[str, str]], bool]:
    """The findings as (place, rule), and whether every file could be analysed."""
    command = [sys.executable, "-I", "-m", "torchleaf", "check", "--output-format", "json"]
    command += ["--no-cache", *(["--jobs", jobs] if jobs else [])]
    run = subprocess.run([*command, *names], cwd=folder, stdout=subprocess.PIPE, check=False)
    findings = json.loads(run.stdout or "[]")
    found = {(f"{Path(one['path']).as_posix()}:{one['line']}", one["rule"]) for one in findings}
    return found, run.returncode in (0, 1)


def targets(only: list[str]) -> list[tuple[Path, list[str]]]:
    """Each folder, with the top-level packages in it."""
    requirements = PACKAGES.read_text(encoding="utf-8").split()
    wanted = [one for one in requirements if not only or one.partition("==")[0] in only]
    found = [
        (folder, sorted(init.parent.name for init in folder.glob("*/__init__.py")))
        for folder in map(download, wanted)
    ]
    torch = find_spec("torch")
    if torch and torch.origin and (not only or "torch" in only):
        found.append((Path(torch.origin).parent.parent, ["torch"]))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PACKAGE", help="default: all, and torch")
    parser.add_argument("--jobs")
    args = parser.parse_args()
    rows = [line.split("\t") for line in RECORD.read_text(encoding="utf-8").splitlines()[1:]]
    is_same = True
    for folder, names in targets(args.only):
        print(f"checking {', '.join(names)}", file=sys.stderr)
        found, is_complete = check(folder, names, args.jobs)
        recorded = {(place, rule) for place, rule, *_ in rows if place.split("/")[0] in names}
        for sign, changed in (("+", found - recorded), ("-", recorded - found)):
            for place, rule in sorted(changed):
                print(sign, place, rule, flush=True)
        is_same = is_same and is_complete and found == recorded
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
