"""Observes scripts with the real agent and judge, but without starting torch for each."""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.runtime.observe import running
from torchleaf.runtime.observe.places import Places
from torchleaf.runtime.observe.result import judged


class Warm:
    def __init__(self, python=sys.executable, preloaded=()):
        command = [python, str(Path(__file__).with_name("worker.py")), *preloaded]
        self._worker = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
        self.output = ""
        """What the last script printed."""

    def observe(self, path, steps=3, backend="simulated"):
        request = running.Request("", str(path), (), steps, backend)
        with tempfile.TemporaryDirectory() as folder, closing(Workspace(None)) as workspace:
            script = workspace.source(str(path))
            start = running.prepare(folder, request, script)
            self.output = self._run(start, folder, path)
            report = running.Reports(folder).best()
            assert report["ending"], self.output
            assert not report.get("fault"), report["fault"]
            return judged(report, request, Places(script, workspace.source), Settings(), [])

    def run_plainly(self, path):
        with tempfile.TemporaryDirectory() as folder:
            return self._run(Path(path).read_text(), folder, Path(path))

    def _run(self, program, folder, path):
        job = json.dumps([program, folder, [str(path)], str(path.parent)])
        print(job, file=self._worker.stdin, flush=True)
        assert self._worker.stdout.readline()
        return Path(folder, "output").read_text()

    def close(self):
        self._worker.communicate()
