"""SARIF and GitHub annotations."""

import io
import json

from tests.cli.support import BUGGY, MAKE, USE, mark, notebook
from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats import github, sarif
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Edit, Position, Source


def written(module, place, message="message", severity="warning") -> str:
    stream = io.StringIO()
    module.write([Finding("unused-suppression", severity, message, *place)], Console(stream))
    return stream.getvalue()


def test_sarif_has_rules_places_and_fixes_that_apply(project, cli, tmp_path):
    project({"a b#.py": BUGGY})
    log = cli("check", "--output-format=sarif").json
    (run,) = log["runs"]
    (result,) = run["results"]
    assert (log["version"], run["columnKind"]) == ("2.1.0", "unicodeCodePoints")
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert (result["ruleId"], result["level"]) == ("non-leaf-grad", "warning")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%23.py"},
        "region": {"startLine": 3, "startColumn": 5, "endLine": 3, "endColumn": 49},
    }
    assert all(one["message"]["text"] for one in result["relatedLocations"])

    source = Source("a.py", BUGGY)

    def offset(region, side):
        return source.offset(Position(region[f"{side}Line"], region[f"{side}Column"]))

    edits = [
        Edit(offset(region, "start"), offset(region, "end"), one["insertedContent"]["text"])
        for one in result["fixes"][0]["artifactChanges"][0]["replacements"]
        if (region := one["deletedRegion"])
    ]
    cli("check", "--fix")
    assert source.edited(edits).text == (tmp_path / "a b#.py").read_text() != BUGGY


def test_sarif_from_a_subfolder_names_paths_from_the_root_and_lists_failures(
    project, cli, monkeypatch
):
    project({".git/HEAD": "", "a/b/good.py": BUGGY, "a/bad.ipynb": "{", "c.py": BUGGY})
    monkeypatch.chdir("a")
    (run,) = cli("check", "--output-format=sarif", ".", "../c.py", "gone.py").json["runs"]
    (invocation,) = run["invocations"]
    failures = invocation["toolExecutionNotifications"]

    def paths(items):
        return [one["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for one in items]

    assert paths(run["results"]) == ["a/b/good.py", "c.py"]
    assert (invocation["executionSuccessful"], paths(failures)) == (
        False,
        ["a/gone.py", "a/bad.ipynb"],
    )
    assert "not a valid notebook" in failures[1]["message"]["text"]
    (run,) = cli("check", "--output-format=sarif", "b").json["runs"]
    assert run["invocations"] == [{"executionSuccessful": True, "toolExecutionNotifications": []}]


def test_sarif_names_a_notebooks_cell_in_the_message(project, cli):
    project({"a.ipynb": notebook(None, MAKE, USE)})
    (result,) = cli("check", "--output-format=sarif").json["runs"][0]["results"]
    assert result["message"]["text"].startswith("cell 2, line 3: ")
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 1}
    assert result["fixes"] == []


def test_sarif_keeps_code_from_becoming_a_link_or_a_placeholder(project, tmp_path):
    outside = tmp_path.parent / "a.py"
    text = written(sarif, mark(Source(str(outside), "x"), "x"), "`f[0](1)` {0}", "hint")
    (result,) = json.loads(text)["runs"][0]["results"]
    assert (result["level"], result["message"]["text"]) == ("note", r"`f\[0\](1)` {{0}}")
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == outside.as_uri()


def test_github_escapes_names_and_messages(project):
    place = mark(Source("a,b:\n.py", "x = y"), "y", "label")
    assert written(github, place, "5%\n\x1b") == (
        "::warning title=torchleaf (unused-suppression),file=a%2Cb%3A%0A.py,line=1,endLine=1,col=5,"
        "endColumn=6::a,b:\\n.py:1:5: 5%25\\n\\x1b%0Aa,b:\\n.py:1:5: label\n"
    )


def test_github_paths_start_at_the_repository(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    line = written(github, mark(Source("a.py", "f(\n)"), "f(\n)"), severity="hint")
    assert line.startswith("::notice ")
    assert f",file={tmp_path.name}/a.py,line=1,endLine=2::" in line


def test_github_gives_no_line_for_a_cell(project):
    line = written(github, mark(Notebook("a.ipynb", [None, "x"]), "x"))
    assert line.endswith(",file=a.ipynb::a.ipynb:cell2:1:1: message\n")
