"""The closing lines: what was found, and what the user can do next."""

from __future__ import annotations

from collections import Counter
from contextlib import closing

from torchleaf.analysis.results import SEVERITIES, Finding
from torchleaf.cli.checking.job import Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.cli.checking.project import Project
from torchleaf.cli.console import count


def summarise(job: Job, outcomes: list[Outcome], findings: list[Finding]) -> list[str]:
    shown = [finding for finding in findings if job.shows(finding)]
    hidden = [finding for finding in findings if not job.shows(finding)]
    checked = sum(outcome.checked for outcome in outcomes)
    lines = []
    if checked:
        clean = "no errors or warnings"
        if any(finding.severity == "warning" for finding in hidden):
            clean = "no errors"
        lines.append(f"Found {_tally(shown) or clean} in {count(checked, 'file')}.")
    if checked and checked < len(outcomes):
        lines.append(f"{count(len(outcomes) - checked, 'file')} could not be checked.")
    lines += [
        f"Skipped in {one.path}: {', '.join(one.left_out)}." for one in outcomes if one.left_out
    ]
    named, fixable = set(job.paths), [finding for finding in shown if finding.may_fix]
    lines += _fixable(job, [finding for finding in fixable if _file_to_fix(finding) in named])
    if others := sorted(set(map(_file_to_fix, fixable)) - named):
        more = f" and {count(len(others) - 1, 'other file')}" if others[1:] else ""
        lines.append(f"`--fix` changes only the files that you name, so not {others[0]}{more}.")
    if hidden:
        least = max((finding.severity for finding in hidden), key=SEVERITIES.index)
        them = "it" if len(hidden) == 1 else "them"
        lines.append(f"{_tally(hidden)} not shown; `--min-severity {least}` shows {them}.")
    if unfollowed := sum(outcome.unfollowed for outcome in outcomes):
        was, them = ("was", "it") if unfollowed == 1 else ("were", "them")
        way = "" if job.show_unknown else f"; `--show-unknown` lists {them}"
        lines.append(f"{count(unfollowed, 'call')} {was} not followed, and may hide mistakes{way}.")
    elif checked and not any(outcome.skipped or outcome.warnings for outcome in outcomes):
        lines.append("Every call was followed.")
    return lines


def describe_fixed(verb: str, counts: list[int]) -> str:
    """`counts` has the number of findings for each file that changes."""
    return f"{verb} {count(sum(counts), 'finding')} in {count(len(counts), 'file')}."


def describe_environments(job: Job, outcomes: list[Outcome]) -> list[str]:
    """A line for each environment in which packages were looked up."""
    paths = [outcome.path for outcome in outcomes if outcome.checked]
    with closing(Project(job._replace(uses_cache=False))) as project:
        find, settings = project.workspace.environment, project.settings.for_file
        used = Counter(find(path, settings(path).python) for path in paths)
    return [
        f"Used {one.interpreter or one.site_packages[0]} for {count(number, 'file')}, because "
        f"{one.reason}. It has {'torch' if one.has_torch else 'no torch'}."
        for one, number in used.items()
    ]


def _file_to_fix(finding: Finding) -> str:
    return (finding.fixes[0].file if finding.fixes else finding.span).source.path


def _tally(findings: list[Finding]) -> str:
    numbers = Counter(finding.severity for finding in findings)
    parts = [count(numbers[severity], severity) for severity in SEVERITIES if numbers[severity]]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _fixable(job: Job, candidates: list[Finding]) -> list[str]:
    if not job.list_fixes:
        # The fixes were not worked out, so some of these may turn out to have none.
        line = f"{len(candidates):,} may be fixable; `--diff --unsafe-fixes` shows how."
        return [line] if candidates and not job.unsafe_fixes else []
    safe = sum(any(fix.safe for fix in candidate.fixes) for candidate in candidates)
    unsafe = sum(bool(candidate.fixes) for candidate in candidates) - safe
    ways = []
    if safe:
        ways.append(f"{safe:,} can be fixed with `--fix`")
    if unsafe:
        ways.append(f"{unsafe:,} {'more' if safe else 'can be fixed'} with `--fix --unsafe-fixes`")
    return [f"{', and '.join(ways)}."] if ways else []
