"""Code actions: the quick fixes at a place, then fix-all."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from torchleaf.analysis.results import SEVERITIES, Finding
from torchleaf.check.merging import merge, mistake_of
from torchleaf.check.report import Report
from torchleaf.fixes.fix import Fix
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.edits import workspace_edit
from torchleaf.lsp.features import fix_all, probe
from torchleaf.lsp.findings import Found, diagnostic
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Priority
from torchleaf.source.text import Span
from torchleaf.views.actions import fixes_for, ignore_fix

_QUICK_FIX = types.CodeActionKind.QuickFix.value


class _Offer(NamedTuple):
    action: types.CodeAction
    target: Snapshot
    """What it edits, which may be another document than the one asked about."""


def register(session: Session) -> None:
    options = types.CodeActionOptions([_QUICK_FIX, *fix_all.KINDS], resolve_provider=True)
    session.feature(types.TEXT_DOCUMENT_CODE_ACTION, options)(actions)
    session.feature(types.CODE_ACTION_RESOLVE)(fix_all.resolve)


async def actions(session: Session, params: types.CodeActionParams) -> list[probe.Action]:
    uri, only = params.text_document.uri, params.context.only
    if not all(isinstance(kind, str) for kind in only or ()):  # lsprotocol lets numbers through.
        raise JsonRpcInvalidParams("the kinds in `only` must be strings")
    probes: list[probe.Action] = []

    def is_asked_for(kind: str) -> bool:
        return any(not asked or f"{kind}.".startswith(asked + ".") for asked in only or ())

    def work(snapshot: Snapshot) -> list[_Offer]:
        offers = []
        if (not only or is_asked_for(_QUICK_FIX)) and (span := snapshot.span(uri, params.range)):
            offers += _quick_fixes(session, snapshot, span)
            # Whoever opens the menu beside an underline means that underline.
            if not offers and params.context.trigger_kind == types.CodeActionTriggerKind.Invoked:
                offers += _quick_fixes(session, snapshot, _line_of(span))
            titles = [offer.action.title for offer in offers]
            fixes = [title for title in titles if not title.startswith("Ignore")]
            probes[:] = () if only else probe.offers(session, snapshot, span, fixes)
        if only:
            found = [
                fix_all.at_once(session, snapshot, uri, k) for k in fix_all.KINDS if is_asked_for(k)
            ]
        else:
            found = [fix_all.for_later(session, snapshot, uri)]
        return offers + [_Offer(action, snapshot) for action in found if action]

    offers = await session.ask(uri, work, Priority.FIX)
    if offers is None:
        return []
    return [*(action for action, target in offers if session.documents.is_current(target)), *probes]


def _line_of(span: Span) -> Span:
    source = span.source
    number = source.line_number(span.start)
    start = source.line_starts[number - 1]
    return Span(source, start, start + len(source.line(number).rstrip()))


def _quick_fixes(session: Session, snapshot: Snapshot, span: Span) -> list[_Offer]:
    """The fixes of the gravest finding first, and every "ignore" last."""
    analyst = session.analyst
    found = _findings_at(analyst, snapshot, span)
    shown: dict[Hashable, list[types.Diagnostic]] = {}
    ignores: dict[Hashable, _Offer] = {}
    for origin, finding in merge(found):
        home = analyst.editable(finding.span.source, origin)
        if home is snapshot:
            shown.setdefault(mistake_of(finding), [diagnostic(analyst, origin, finding)[1]])
        if home and (fix := ignore_fix(finding)):
            offer = _offer(session, home, fix, shown.get(mistake_of(finding)))
            ignores.setdefault((home.uri, fix.edits), offer)
    cures: dict[Hashable, _Offer] = {}
    for origin, finding in found:
        mistake = mistake_of(finding)
        for fix in _verified(session, origin, finding):
            target = analyst.editable(fix.source, origin)
            if target and (target.uri, fix.edits) not in cures:
                cures[target.uri, fix.edits] = offer = _offer(
                    session, target, fix, shown.get(mistake)
                )
                if fix.safe and not any(offer.action.is_preferred for offer in cures.values()):
                    offer.action.is_preferred = True
    return [*cures.values(), *ignores.values()]


def _findings_at(analyst: Analyst, snapshot: Snapshot, span: Span) -> list[Found]:
    known = analyst.findings(snapshot)
    here = {
        mistake_of(finding): analyst.home(finding.span, origin)
        for origin, finding in known
        for place in finding.places
        if place.start <= span.end and span.start <= place.end
        if analyst.home(place, origin) is snapshot
    }
    # The analysis of the document at the cause may have fixes of its own.
    for home in set(here.values()):
        if home is not None and home is not snapshot:
            known += [pair for pair in analyst.findings(home) if pair[0] is home]
    found = [(origin, finding) for origin, finding in known if mistake_of(finding) in here]
    return sorted(found, key=lambda pair: SEVERITIES.index(pair[1].severity))


def _verified(session: Session, origin: Snapshot, wanted: Finding) -> Iterator[Fix]:
    """Each fix costs an analysis. Those that were checked are kept, if the job has to give way."""
    analyst = session.analyst
    for index in count():
        session.worker.give_way()
        analyst.collector.before_work()
        report = analyst.report(origin)
        finding = _live(report, wanted) if report else None
        if report is None or finding is None or index >= len(report.cures_of(finding)):
            return
        check = partial(fixes_for, report, finding, report.cures_of(finding)[index])
        fixes: list[Fix] = []
        with analyst.contained(origin):
            # Every move of the cursor cancels one request and sends another, which goes on here.
            fixes = analyst.derived(origin, (finding.rule, finding.span.key, index), check)
        yield from fixes


def _live(report: Report, wanted: Finding) -> Finding | None:
    same = (finding for finding in report.findings if finding.span.key == wanted.span.key)
    return next((finding for finding in same if finding.rule == wanted.rule), None)


def _offer(
    session: Session, target: Snapshot, fix: Fix, shown: list[types.Diagnostic] | None
) -> _Offer:
    edit = workspace_edit(session, target, fix.edits)
    return _Offer(types.CodeAction(fix.title, _QUICK_FIX, shown, edit=edit), target)
