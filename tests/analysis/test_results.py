"""A unit's result is plain data, and stands in for its run."""

import ast
import pickle
import pickletools

import pytest

from tests.support import PROGRAMS, program, report
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.resolver import Isolated
from torchleaf.analysis.results import detached, map_spans, moved
from torchleaf.check.report import examine
from torchleaf.check.running import storable
from torchleaf.check.settling import gaps_of, kept_gradients, settle
from torchleaf.project.settings import Settings
from torchleaf.source.text import Edit
from torchleaf.views.hover import describe, explain_bindings
from torchleaf.views.tensors import bindings

TEXT = program("""
    import timm
    DEBUG = False
    w = torch.ones(3, requires_grad=True) * 2

    def watch():
        pass  # watch

    def helper(x):
        return x.cuda()

    def first():
        a = helper(torch.ones(2, requires_grad=True))
        a.sum().backward()
        return timm.show(a.grad)

    def second(x):
        b = torch.ones(2, requires_grad=True)  # second
        if DEBUG:
            torch.optim.SGD([torch.ones(2, requires_grad=True) * 2], lr=1)
        return torch.optim.SGD([b], lr=1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(2, 2)]

        def forward(self, x):
            return self.layers[0](x)  # forward

        def optimizer(self):
            return None  # optimizer
""")
# The text to replace, its replacement, the units that must run, and the rules that come or go.
EDITS = {
    "a mistake is made": (")  # second", ").cuda()", ["second"], {"non-leaf-optimizer"}),
    "a helper is cured": ("x.cuda()", "x", ["first"], {"non-leaf-grad"}),
    "a function cures the top level": (
        "pass  # watch",
        "w.retain_grad()",
        ["watch"],
        {"lost-leaf"},
    ),
    "a method cures the constructor": (
        "None  # optimizer",
        "torch.optim.SGD(self.layers[0].parameters(), lr=1)",
        ["optimizer"],
        {"unregistered-module"},
    ),
    "a method no longer shows its mistake": (
        "self.layers[0](x)  # forward",
        "x",
        ["forward"],
        {"unregistered-module"},
    ),
}


def stored(found):
    return pickle.loads(pickle.dumps(detached(storable(found.analysis, found.judged))))


def comparable(data):
    return map_spans(data, lambda span: span.key)


def hovers(found, results):
    """Worded from the results alone."""
    kept = kept_gradients(results)
    for sighting in bindings(found.analysis):
        rows = [
            row
            for result in results
            for span, some in result.rows.items()
            if span.key == found.source.span(sighting.node).key
            for row in some
        ]
        least = min(row.remoteness for row in rows)
        yield describe(sighting, [row for row in rows if row.remoteness == least], kept)


@pytest.mark.parametrize("title", EDITS)
def test_running_the_edited_unit_alone_gives_what_a_cold_run_gives(title):
    old, new, units, rules = EDITS[title]
    before, start = report(TEXT), TEXT.index(old)
    edit = Edit(start, start + len(old), new)
    source = before.source.edited([edit])
    kept = [after for result in stored(before) if (after := moved(result, edit, source))]

    warm, cold = (
        examine(source, Settings(), Isolated(), observe=True, kept=kept),
        report(source.text),
    )

    ran = [entry for entry in warm.analysis.entries if isinstance(entry, Entry)]
    assert [entry.unit.name for entry in ran if entry.kind == "uncalled"] == units
    assert comparable(warm.findings) == comparable(cold.findings)
    assert comparable(gaps_of(warm.judged.results)) == comparable(gaps_of(cold.judged.results))
    assert list(hovers(cold, stored(warm))) == explain_bindings(cold)
    counts = [[finding.rule for finding in run.findings] for run in (before, cold)]
    assert {
        rule for rule in {*counts[0], *counts[1]} if counts[0].count(rule) != counts[1].count(rule)
    } == rules


def test_results_hold_no_heap_and_no_syntax_tree():
    found = report(TEXT)
    data = pickle.dumps(detached(storable(found.analysis, found.judged)))
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    modules = {text for text in texts if text.startswith("torchleaf.") or text == ast.__name__}
    assert modules == {"torchleaf.analysis.results", "torchleaf.source.text"}


def test_stored_results_give_the_findings_and_hover_of_every_case():
    for path in sorted(PROGRAMS.glob("cases/*/*.bug.py")):
        found = report(path.read_text())
        results = stored(found)
        assert comparable(list(settle(results))) == comparable(found.unfiltered), path
        assert list(hovers(found, results)) == explain_bindings(found), path
