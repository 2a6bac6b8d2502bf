"""The long form of the comparison: `python -m tests.oracle_checks.measure FIRST_SEED PROGRAMS`.

Even seeds give straight-line programs, and `--open` gives open ones. It runs torch in its own
process, which is quicker than the oracle's fork for each program.
"""

from __future__ import annotations

import argparse
import ast
import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from random import Random

import torch

from tests.oracle_checks.compare import Verdict, as_draft, command_lines, verdict_on
from tests.oracle_checks.compare_open import OpenVerdict, open_verdict
from tests.oracle_checks.open_programs import CALLER, open_draft
from tests.oracle_checks.programs import Draft, draft
from tests.oracle_checks.recording import record, record_open
from torchleaf.runtime.agent import simulation


def judge(one: Draft) -> Verdict:
    if any("oracle_checks.hidden" in forms[0] for forms in one):
        return open_verdict(record_open(one))
    return verdict_on(**record(one, command_lines(one)))


def shrink(best: Verdict, fails: Callable[[Verdict], object]) -> Verdict:
    """Drops statements for as long as the failure stays."""
    for indent in range(0, 20, 4):
        best = _shrink_level(best, fails, indent)
    return _shrink_level(best, fails, 0)


def _shrink_level(best: Verdict, fails: Callable[[Verdict], object], indent: int) -> Verdict:
    for line, code in reversed(list(enumerate(best.text.splitlines(), 1))):
        if len(code) - len(code.lstrip()) != indent:
            continue
        tries = (judge(as_draft(text)) for text in _without(best.text, line))
        best = next((one for one in tries if fails(one) and one.error in (None, best.error)), best)
    return best


def _without(text: str, line: int) -> Iterator[str]:
    """The program without the statement that starts on a line, or with only its body."""
    lines = text.splitlines()
    starts = [one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.stmt)]
    node = next((one for one in starts if one.lineno == line), None)
    if node is None or _is_preamble(lines[line - 1]):
        return
    body = [one[4:] for one in lines[line : node.end_lineno]]
    for middle in ([], body) if body else ([],):
        shorter = "\n".join(lines[: line - 1] + middle + lines[node.end_lineno :])
        try:
            compile(shorter, "", "exec")
        except SyntaxError:
            continue
        yield shorter


def _is_preamble(line: str) -> bool:
    return "import " in line or "parser" in line or line.startswith(CALLER)


def show(seed: int, verdict: Verdict, cut_down: bool) -> None:
    if cut_down:
        is_wrong = bool(verdict.wrong)
        verdict = shrink(verdict, lambda one: one.wrong if is_wrong else one.false_alarms)
    first = (verdict.wrong or verdict.false_alarms)[0]
    print(f"seed {seed}: line {first}")
    for number, line in enumerate(verdict.text.splitlines(), 1):
        if not _is_preamble(line) if cut_down else first.startswith(f"{number}:"):
            print(f"{number:4} {line}", flush=True)


def start_torch() -> None:
    torch.set_num_threads(1)
    simulation.install()
    gc.freeze()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("programs", type=int)
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to cut down")
    parser.add_argument("--open", action="store_true", help="hide part of each program")
    args = parser.parse_args()
    start_torch()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(args.first_seed, args.first_seed + args.programs):
        random = Random(seed)
        verdict = judge(open_draft(random) if args.open else draft(random, straight=seed % 2 == 0))
        total = totals["open" if args.open else "branching" if seed % 2 else "straight-line"]
        total.update(
            programs=1,
            finished=verdict.error is None,
            facts=verdict.facts,
            known=verdict.facts - len(verdict.unknown),
            wrong=len(verdict.wrong),
            false_alarms=len(verdict.false_alarms),
        )
        if isinstance(verdict, OpenVerdict):
            total.update(presumed=verdict.presumed, findings=verdict.findings)
        if verdict.wrong or verdict.false_alarms:
            show(seed, verdict, cut_down=args.shrink > 0)
            args.shrink -= 1
    for kind, total in totals.items():
        figures = ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in total.items())
        print(f"{kind}: {figures} ({total['known'] / max(total['facts'], 1):.1%} known)")
    return int(any(total["wrong"] or total["false_alarms"] for total in totals.values()))


if __name__ == "__main__":
    raise SystemExit(main())
