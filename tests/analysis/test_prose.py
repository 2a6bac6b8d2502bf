"""Comments, docstrings, unrelated strings and layout change no finding, fix or hover."""

import ast
import io
import os
import random
import re
import tokenize

import pytest

from tests.support import MARKER, PROGRAMS, report
from torchleaf.source.syntax import DEFINITIONS, is_prose
from torchleaf.views.actions import fixes_for_each
from torchleaf.views.hover import explain_bindings

# Each of these would mean something to the analysis, a rule or a fix if it were code.
DECOYS = [
    "w.retain_grad()",
    "torch.set_default_device(device)",
    "torch.set_grad_enabled(False)",
    "init the Module, as for an embedding",
    "loss.backward(); optimizer.step(); return",
    "global w, x, model",
    "self.weight = state_dict; requires_grad",
    "x.grad.zero_(); w.grad = None",
    "torch.cuda.synchronize()",
    "yield from __main__; break",
    "self.require_grad, net.layers.get(0), dtype",
    "losses = [] if x is None else del",
]
NOTE = "unrelated_note"
SEEDS = range(int(os.environ.get("TORCHLEAF_PROSE_SEEDS", 1)))
CASES = sorted(PROGRAMS.glob("cases/*/*.bug.py")) + sorted(PROGRAMS.glob("cases/traps/*.py"))


def with_strings(text, draw):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS) and draw.random() < 0.7:
            node.body.insert(0, ast.Expr(ast.Constant("\n".join(draw.sample(DECOYS, 12)))))
    tree.body += ast.parse(f"{NOTE} = {' '.join(DECOYS)!r}").body
    return ast.unparse(tree) + "\n"


def with_comments_and_layout(text, draw):
    lines, depth = text.splitlines(keepends=True), 0
    insertions = []
    in_f_string = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        name = tokenize.tok_name[token.type]
        in_f_string += (name == "FSTRING_START") - (name == "FSTRING_END")
        comment = f"  # {draw.choice(DECOYS)}"
        if token.type == tokenize.NEWLINE:
            insertions.append((token.start, draw.choice(["", comment, f"\n\n{comment}"])))
        elif token.type == tokenize.OP and not in_f_string:
            depth += (token.string in "([{") - (token.string in ")]}")
            if depth and token.string in "([{," and draw.random() < 0.25:
                insertions.append((token.end, draw.choice(["\n ", " ", f"{comment}\n    "])))
    for (row, column), addition in reversed(insertions):
        lines[row - 1] = lines[row - 1][:column] + addition + lines[row - 1][column:]
    return "".join(lines)


def code_of(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            kept = [line for line in node.body if not is_prose(line)]
            node.body = [line for line in kept if not ast.unparse(line).startswith(NOTE)]
    return ast.unparse(tree)


def gist(words):
    """Without line numbers, and without what spacing does to quoted code."""
    words = re.sub(r"`[^`]*`", lambda code: "".join(code[0].split())[:24], words)
    return re.sub(r"line \d+", "line", words)


def answers(text):
    found = report(text)
    fixes = fixes_for_each(found, found.findings)
    return {
        "findings": [
            (finding.rule, finding.severity, gist(finding.message), len(finding.related))
            for finding in found.findings
        ],
        "fixes": [
            [
                (gist(fix.title), fix.safe, code_of(fix.source.edited(fix.edits).text))
                for fix in some
            ]
            for some in fixes
        ],
        "hover": [gist(explanation.markdown) for explanation in explain_bindings(found)],
    }


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_prose_and_layout_change_nothing(path):
    plain = ast.unparse(ast.parse(MARKER.sub("", path.read_text()))) + "\n"
    expected = answers(plain)
    for seed in SEEDS:
        draw = random.Random(f"{path.stem} {seed}")
        disguised = with_comments_and_layout(with_strings(plain, draw), draw)
        assert code_of(disguised) == code_of(plain)
        assert answers(disguised) == expected, disguised
