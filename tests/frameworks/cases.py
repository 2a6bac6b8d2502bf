"""The programs in `programs/`, one file a framework.

A file starts with a prelude that its programs share, and each program with `## title`. A program
with a line marked `# finds RULE` raises, and gets that one finding. Any other runs and gets none.
`# knows FACT...` says that hover gives those facts of the line's first name, presumed or not.
"""

import re
from pathlib import Path
from typing import NamedTuple

from torchleaf.views.hover import explain_bindings


class Case(NamedTuple):
    title: str
    text: str

    def marks(self, word):
        """The words after each such marker, by the number of its line."""
        lines = enumerate(self.text.splitlines(), 1)
        return {
            n: found[1].split() for n, line in lines if (found := re.search(f"# {word} (.*)", line))
        }


def hover_on(report, line):
    """What is said of the first name that a line binds."""
    on_line = [
        one for one in explain_bindings(report) if report.source.line_number(one.span.start) == line
    ]
    assert on_line, f"line {line} binds no tensor"
    (context,) = on_line[0].contexts
    return context


def _read(path):
    prelude, *parts = re.split(r"^## (.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Case(f"{path.stem}: {title}", prelude + body) for title, body in pairs]


CASES = [
    case
    for path in sorted(Path(__file__).with_name("programs").glob("*.txt"))
    for case in _read(path)
]
