"""`observe` through Lightning's own loop, with its gradient scaler."""

import json
import subprocess
import sys

from tests.frameworks.test_packages import pytestmark  # noqa: F401
from tests.support import PROGRAMS


def test_lightning_in_mixed_precision(tmp_path):
    text = (PROGRAMS / "projects" / "with_lightning" / "train.py").read_text()
    text = text.replace("max_epochs=1", "max_epochs=9, precision='16-mixed'")
    (tmp_path / "train.py").write_text(text.replace("log_temp.exp()", "log_temp.exp().detach()"))
    options = "--python", sys.executable, "--backend", "simulated", "--output-format", "json"
    command = [sys.executable, "-m", "torchleaf", "observe", *options, "train.py"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert (report["status"], report["steps"]) == ("observed", 3)
    assert [(one["rule"], one["line"]) for one in report["findings"]] == [("graph-cut", 59)]
    rows = {row["name"]: row for row in report["models"][0]["parameters"]}
    assert (rows["log_temp"]["gradient"], rows["head.bias"]["updated"]) == ("none", True)
