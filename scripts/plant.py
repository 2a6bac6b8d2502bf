"""Plants one mistake in the training scripts of some folders, and counts how often it is found.

The files are only read: the changed text is checked through standard input.
"""

import argparse
import ast
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zlib import crc32


def calls(tree: ast.Module, name: str) -> list[tuple[ast.Expr, ast.Call]]:
    """The statements that call a method, in order."""
    found = [
        (node, node.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if getattr(node.value.func, "attr", "") == name
    ]
    return sorted(found, key=lambda pair: pair[0].lineno)


def cut_loss(tree: ast.Module, lines: list[str]) -> bool:
    for node, call in calls(tree, "backward"):
        # As in `loss.backward()`, `accelerator.backward(loss)` or `scaler.scale(loss).backward()`.
        loss = call.args[0] if call.args else getattr(call.func, "value", call)
        if isinstance(loss, ast.Call) and getattr(loss.func, "attr", "") == "scale":
            loss = loss.args[0]
        indent, name = lines[node.lineno - 1][: node.col_offset], ast.unparse(loss)
        if isinstance(loss, ast.Name | ast.Attribute) and not indent.strip():
            cut = f"{name} = torch.tensor({name}.item(), requires_grad=True)"
            lines.insert(node.lineno - 1, indent + cut)
            lines.insert(0, "import torch")
            return True
    return False


def without(name: str) -> Callable[[ast.Module, list[str]], bool]:
    def remove(tree: ast.Module, lines: list[str]) -> bool:
        for node, _ in reversed(calls(tree, name)):
            start = lines[node.lineno - 1][: node.col_offset]
            lines[node.lineno - 1 : node.end_lineno] = [f"{start}pass"]
        return True

    return remove


MISTAKES = {
    "cut-loss": (cut_loss, "graph-cut"),
    "no-zero-grad": (without("zero_grad"), "missing-zero-grad"),
    "no-backward": (without("backward"), "missing-backward"),
}


def scripts(folder: Path) -> Iterator[tuple[Path, str, ast.Module]]:
    """The files that clear, run backward and step, in an order that is arbitrary but repeats."""
    paths = [path.relative_to(folder) for path in folder.rglob("*.py")]
    for path in sorted(paths, key=lambda path: crc32(path.as_posix().encode())):
        try:
            text = (folder / path).read_text(encoding="utf-8")
            tree = ast.parse(text) if "backward" in text else None
        except (SyntaxError, ValueError):
            continue
        if tree and all(calls(tree, name) for name in ("backward", "step", "zero_grad")):
            yield path, text, tree


def count(folder: Path, path: Path, text: str, rule: str) -> int:
    command = [sys.executable, "-m", "torchleaf", "check", "--output-format", "json"]
    command += ["--stdin-filename", str(path), "-"]
    run = subprocess.run(command, cwd=folder, input=text.encode(), capture_output=True, check=False)
    return sum(one["rule"] == rule and one["severity"] != "hint" for one in json.loads(run.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mistake", choices=MISTAKES)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--most", type=int, default=2, help="scripts from each folder (2)")
    args = parser.parse_args()
    plant, rule = MISTAKES[args.mistake]
    jobs = []
    for folder in args.folders:
        planted = []
        for path, text, tree in scripts(folder):
            if plant(tree, lines := text.split("\n")):
                planted.append((folder, path, text, "\n".join(lines)))
        jobs += planted[: args.most]

    def is_found(job: tuple[Path, Path, str, str]) -> bool:
        folder, path, before, after = job
        found = count(folder, path, after, rule)
        return found > 0 and found > count(folder, path, before, rule)

    with ThreadPoolExecutor(2) as pool:
        missed = [job for job, hit in zip(jobs, pool.map(is_found, jobs), strict=True) if not hit]
    for folder, path, *_ in missed:
        print("missed", folder / path)
    print(f"found in {len(jobs) - len(missed)} of {len(jobs)} scripts")


if __name__ == "__main__":
    main()
