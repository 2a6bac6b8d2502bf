"""`torchleaf check`."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from importlib import import_module

from torchleaf.analysis.results import Finding
from torchleaf.check.merging import merge
from torchleaf.cli import formats
from torchleaf.cli.checking.batch import available_cores, check_all
from torchleaf.cli.checking.inputs import find_files, not_excluded
from torchleaf.cli.checking.job import Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.cli.checking.project import Project
from torchleaf.cli.checking.summary import describe_environments, describe_fixed, summarise
from torchleaf.cli.checking.writing import spare, write
from torchleaf.cli.console import Console
from torchleaf.cli.errors import Trouble, trouble_of
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.project.environments.choice import find_environment
from torchleaf.project.settings import SEVERITIES, SettingsLoader
from torchleaf.rules.base.catalogue import rule_names
from torchleaf.source.errors import SourceError
from torchleaf.source.limits import MAX_NOTEBOOK_BYTES

_STDIN = "-"


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    options = _parse(parser, arguments)
    troubles: list[Trouble] = []
    job, strays = _plan(options, troubles)
    outcomes = check_all(job, options.jobs)
    if job.piped is None and any(outcome.cured_in for outcome in outcomes):
        from torchleaf.cli.checking.checker import Checker

        with closing(Project(job)) as project:
            Checker(project).fix_across(outcomes)
    has_fixes = any(outcome.rewrite for outcome in outcomes)
    spare(outcomes, strays)
    troubles += [outcome.trouble for outcome in outcomes if outcome.trouble]
    if options.diff:
        closing_lines, failed = _show_diff(job, outcomes, troubles)
    else:
        closing_lines = []
        if job.fix:
            job, fixed = _apply(job, outcomes, troubles)
            closing_lines = [describe_fixed("Fixed", fixed)] if fixed else []
            if has_fixes:
                # A fix in one file may cure a finding in another.
                outcomes = check_all(job, options.jobs)
                troubles += [outcome.trouble for outcome in outcomes if outcome.trouble]
        findings = _merged(job, outcomes)
        shown = [finding for finding in findings if job.shows(finding)]
        # With piped text to fix, standard output holds the program.
        console = Console(sys.stderr if options.fix and job.piped is not None else sys.stdout)
        writer = import_module(f"{formats.__name__}.{options.output_format}")
        writer.write(shown, console, *([troubles] if options.output_format == "sarif" else []))
        # A format for programs has no room for them.
        listing = console if options.output_format in formats.FOR_PEOPLE else Console(sys.stderr)
        listing.print(*(listing.plain(line) for outcome in outcomes for line in outcome.unknown))
        closing_lines += summarise(job, outcomes, findings)
        failed = any(finding.severity != "hint" for finding in shown)
    if options.show_environment:
        closing_lines += describe_environments(job, outcomes)
    _close(outcomes, troubles, closing_lines)
    return 2 if troubles else int(failed)


def _merged(job: Job, outcomes: list[Outcome]) -> list[Finding]:
    """One for each mistake, in the order of the files and by position within each."""
    order = {outcome.path: index for index, outcome in enumerate(outcomes)}
    claims = [(outcome.path, finding) for outcome in outcomes for finding in outcome.findings]

    def position(finding: Finding) -> tuple[int, str, int, str]:
        path = finding.span.source.path
        return order.get(path, len(order)), path, finding.span.start, finding.rule

    return sorted((finding for _, finding in merge(claims, job.shows)), key=position)


def _parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="what to check, or - for stdin (default: .)")
    add_output_format(parser, formats.NAMES)
    for flag, text in (("--select", "run only these rules"), ("--ignore", "leave out these rules")):
        add(flag, type=_names, action="extend", metavar="RULE,...", help=text)
    add(
        "--min-severity",
        choices=SEVERITIES,
        default="warning",
        help="hide what is less severe than this (default: warning)",
    )
    add("--fix", action="store_true", help="apply each finding's first safe fix")
    add("--unsafe-fixes", action="store_true", help="let --fix and --diff use unsafe fixes too")
    add("--diff", action="store_true", help="print what --fix would change, and write nothing")
    add("--show-unknown", action="store_true", help="also list the calls that were not followed")
    add("--show-environment", action="store_true", help="also say which Python was used, and why")
    add("--force-exclude", action="store_true", help="skip excluded files even if named here")
    add("--stdin-filename", metavar="PATH", help="read standard input as if it were this file")
    add("--no-cache", action="store_true", help="neither read nor write stored results")
    add_python(parser)
    jobs_help = "the most processes to use (default: one for each core)"
    add("-j", "--jobs", type=_positive, default=available_cores(), metavar="N", help=jobs_help)
    # Options may stand between paths, and argparse then mistakes what follows `--` for options.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(arguments[:end])
    options.paths += arguments[end + 1 :]
    if options.stdin_filename or _STDIN in options.paths:
        if set(options.paths) - {_STDIN}:
            parser.error("standard input cannot be checked together with other paths")
        options.stdin_filename = options.stdin_filename or _STDIN
    return options


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise ArgumentTypeError("expected a rule's name")


def _positive(text: str) -> int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise ArgumentTypeError(f"expected a number from 1 up, not {text!r}")


def _plan(options: Namespace, troubles: list[Trouble]) -> tuple[Job, frozenset[str]]:
    """With the paths that may be read but not written."""
    overrides = {"select": options.select, "ignore": options.ignore}
    loader = SettingsLoader(rule_names(), overrides)
    if options.python:
        find_environment(options.python)  # Refuses a wrong one before any work is done.
    strays: frozenset[str] = frozenset()
    if options.stdin_filename:
        # No input may be larger; the reader applies the limit for its kind.
        paths, piped = [options.stdin_filename], sys.stdin.buffer.read(MAX_NOTEBOOK_BYTES + 1)
    else:
        found = find_files(options.paths or [os.curdir], loader, troubles)
        paths, strays, piped = found.files, found.strays, None
        if not (paths or troubles or options.force_exclude):
            Trouble(None, "no Python files or notebooks were found").say("warning")
    if options.force_exclude and options.stdin_filename != _STDIN:
        paths = not_excluded(paths, loader, troubles)
    job = Job(
        paths,
        overrides,
        options.python,
        options.min_severity,
        list_fixes=options.output_format in formats.LISTING_FIXES and not options.diff,
        fix=options.fix or options.diff,
        unsafe_fixes=options.unsafe_fixes,
        piped=piped,
        show_unknown=options.show_unknown,
        uses_cache=not options.no_cache,
    )
    return job, strays


def _apply(job: Job, outcomes: list[Outcome], troubles: list[Trouble]) -> tuple[Job, list[int]]:
    """Gives the job that checks the result, and the number fixed in each file that changed.

    Files are written only now, so that no analysis depends on how far the others had got.
    """
    fixed, piped = [], job.piped
    for path, rewrite in (
        (outcome.path, outcome.rewrite) for outcome in outcomes if outcome.rewrite
    ):
        try:
            if piped is None:
                write(path, rewrite)
            else:
                piped = rewrite.file.encode(rewrite.fixed)
            fixed.append(rewrite.findings)
        except BrokenPipeError:
            raise
        except Exception as error:
            troubles.append(trouble_of(error, path))
    if piped is not None and len(piped) <= MAX_NOTEBOOK_BYTES:
        Console(sys.stdout).write_bytes(piped)
    return job._replace(fix=False, piped=piped), fixed


def _show_diff(
    job: Job, outcomes: list[Outcome], troubles: list[Trouble]
) -> tuple[list[str], bool]:
    from torchleaf.cli.formats.diff import write_diff

    fixed, console = [], Console(sys.stdout)
    for path, rewrite in (
        (outcome.path, outcome.rewrite) for outcome in outcomes if outcome.rewrite
    ):
        try:
            write_diff(path, rewrite, console)
            fixed.append(rewrite.findings)
        except SourceError as error:
            troubles.append(trouble_of(error, path))
    if fixed:
        return [describe_fixed("Would fix", fixed)], True
    named = (one for one in _merged(job, outcomes) if one.span.source.path in job.paths)
    if job.unsafe_fixes or not any(finding.may_fix for finding in named):
        return ["Nothing would change."], False
    return ["Nothing would change; `--unsafe-fixes` may fix more."], False


def _close(outcomes: list[Outcome], troubles: list[Trouble], closing_lines: list[str]) -> None:
    for outcome in outcomes:
        if outcome.skipped:
            Trouble(outcome.path, f"skipped what does not parse: {outcome.skipped}").say("warning")
        for warning in outcome.warnings:
            Trouble(outcome.path, warning).say("warning")
    for trouble in dict.fromkeys(troubles):
        trouble.say()
    log = Console(sys.stderr)
    log.print(*map(log.plain, closing_lines))
