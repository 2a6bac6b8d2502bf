"""Counts the planted mistakes that `observe` sees, and its alarms on their correct twins.

`python -m tests.observe.recall field inputs projects [--python PATH] [--steps N]`
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.observe.warm import Warm
from tests.support import PROGRAMS

FRAMEWORKS = ("lightning", "accelerate", "peft", "transformers.models.gpt2.modeling_gpt2")


def planted(projects, scratch):
    mistakes = json.loads((projects / "mistakes.json").read_text())
    correct = [{"name": name, "project": name} for name in sorted({m["project"] for m in mistakes})]
    for case in [*correct, *(m for m in mistakes if m["kind"] in ("gradient", "training"))]:
        folder = shutil.copytree(projects / case["project"], scratch / case["name"])
        for edit in case.get("edits", ()):
            path = folder / edit["file"]
            path.write_text(path.read_text().replace(edit["old"], edit["new"], 1))
        script = folder / "train.py" if (folder / "train.py").exists() else folder / "main.py"
        yield case["name"], script, "edits" in case


def cases(group, scratch):
    """Each has a name, a script, and whether it is wrong."""
    if group == "projects":
        yield from planted(PROGRAMS / "projects", scratch)
    elif group == "inputs":
        yield from planted(PROGRAMS / "inputs" / "programs", scratch)
        for kind in ("found", "fixed", "quiet"):
            for path in sorted((PROGRAMS / "inputs" / kind).glob("*/main.py")):
                yield f"{kind}/{path.parent.name}", path, kind != "quiet"
    else:
        shutil.copy(PROGRAMS / "field" / "unseen.py", scratch)
        for path in sorted((PROGRAMS / group).glob("*/*.py")):
            script = Path(shutil.copy(path, scratch))
            yield f"{path.parent.name}/{path.stem}", script, path.stem.endswith(".bug")


def outcome(seen, is_wrong):
    """A program's own `assert` tells of its mistake, and so does not count."""
    has_raised = seen.status == "raised" and "AssertionError" not in seen.summary
    if not is_wrong:
        return "false alarm" if seen.findings or seen.status == "raised" else "quiet"
    return "found" if seen.findings else "raised" if has_raised else "missed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=("field", "inputs", "projects", "cases"))
    parser.add_argument("--python", default=sys.executable, help="`projects` needs the frameworks")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("-k", default="", help="only names that contain this")
    options = parser.parse_args()
    with closing(Warm(options.python, FRAMEWORKS * ("projects" in options.groups))) as warm:
        for group in options.groups:
            counts = Counter()
            with tempfile.TemporaryDirectory() as scratch:
                for name, script, is_wrong in cases(group, Path(scratch)):
                    if options.k in name:
                        seen = warm.observe(script, options.steps)
                        counts[word := outcome(seen, is_wrong)] += 1
                        found = [f"{one.rule}:{one.span.position.line}" for one in seen.findings]
                        print(f"{word:12}{name}", *found or [seen.summary], flush=True)
            print(f"{group}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
