import pytest

from torchleaf.check.report import examine
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace


@pytest.fixture
def check(tmp_path):
    """Writes the files, and examines the last."""
    workspaces = []

    def run(files, is_excluded=lambda path: False, python=None):
        for name, text in {"pyproject.toml": "", **files}.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        workspaces.append(Workspace(python and str(tmp_path / python)))
        source = workspaces[-1].source(str(path))
        resolver = workspaces[-1].resolver(source)
        return examine(source, Settings(), resolver, observe=True, is_excluded=is_excluded)

    yield run
    for workspace in workspaces:
        workspace.close()
