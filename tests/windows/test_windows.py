"""What differs on Windows. `.ci/windows` runs these under Wine."""

import os
from pathlib import Path
from urllib.parse import quote

import pytest
from lsprotocol import types

from tests.cli.support import BUGGY, in_a_process
from tests.cli.test_one_program import MAKER, USER
from tests.lsp.conftest import CAPABILITIES
from tests.lsp.editor import NEEDS_JEDI, Editor
from tests.project.trees import write
from torchleaf.project.files import read_file
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Edit

pytestmark = pytest.mark.skipif(os.name != "nt", reason="needs Windows")


@pytest.fixture
def root(tmp_path):
    """As VS Code spells it, with a small drive letter."""
    folder = tmp_path / "Mön Projet"
    write(folder, {"pyproject.toml": ""})
    return Path(folder.drive.lower() + str(folder)[2:])


def check(root, *arguments, **options):
    return in_a_process("check", "--output-format=json", *arguments, cwd=root, **options)


def test_paths_are_relative_whatever_the_drives_case(root):
    write(root, {"kit/maker.py": MAKER, "a.py": USER.replace("maker", "kit.maker")})
    first = check(root, "a.py")
    assert first.found == [("kit\\maker.py", "non-leaf-optimizer")]
    assert check(root, "a.py") == first
    assert check(root, "A.PY", "KIT\\Maker.py").json[0]["line"] == 5
    [result] = check(root, "--output-format=sarif").json["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "kit/maker.py"


def test_an_environment_in_the_project_gives_types(root):
    package = "import torch\ndef batch() -> torch.Tensor: ...\n"
    files = {"pyvenv.cfg": "version = 3.12.1", "Scripts/python.exe": ""}
    write(root / ".venv", {**files, "Lib/site-packages/trainer.py": package})
    write(root, {"a.py": NEEDS_JEDI})
    result = in_a_process(
        "check", "--show-environment", cwd=root, env=os.environ | {"PYTHONUTF8": "1"}
    )
    assert "discarded-move" in result.out
    assert "\\.venv\\Scripts\\python.exe for 1 file" in result.err


def test_an_old_code_page_gets_escapes(root):
    write(root, {"模型.py": BUGGY.replace("w", "权重").replace("back权重ard", "backward")})
    result = in_a_process("check", cwd=root)
    assert (result.status, b"\\u6a21\\u578b.py:3:" in result.data) == (1, True)


@pytest.mark.parametrize("end", [b"\r\n", b"\n"])
def test_a_fix_keeps_the_line_ends(root, end):
    data = BUGGY.encode().replace(b"\n", end)
    (root / "a.py").write_bytes(data)
    piped = check(root, "--fix", "-", input=data).data
    assert check(root, "--fix").status == 0
    assert piped == (root / "a.py").read_bytes() != data
    assert piped.split(end)[3:] == data.split(end)[3:]


def test_a_diff_has_the_slashes_that_git_takes(root):
    write(root, {"kit/a.py": BUGGY})
    assert check(root, "--diff").out.startswith("--- kit/a.py")


def test_a_file_that_another_program_holds_open_is_left_whole(root):
    write(root, {"a.py": BUGGY})
    file = read_file(root / "a.py")
    with open(root / "a.py"), pytest.raises(SourceError, match="another program has it open"):
        file.write(file.source.edited([Edit(0, 0, "# New\n")]))
    assert (root / "a.py").read_text() == BUGGY
    assert sorted(os.listdir(root)) == ["a.py", "pyproject.toml"]


@pytest.mark.parametrize("drive", ["{small}%3A", "{capital}:"], ids=["VS Code", "Neovim"])
async def test_the_server_with_either_spelling_of_a_drive(root, drive):
    write(root, {"maker.py": MAKER, "user.py": USER, "old/maker.py": MAKER})
    write(
        root,
        {"other.py": USER.replace("maker", "old.maker"), "torchleaf.toml": 'exclude = ["old"]'},
    )
    letter = root.drive[0]
    home = (
        "file:///" + drive.format(small=letter, capital=letter.upper()) + quote(root.as_posix()[2:])
    )
    editor = await Editor().start(
        CAPABILITIES["plain"],
        workspace_folders=[types.WorkspaceFolder(home, "work")],
    )
    try:
        command = types.ExecuteCommandParams("torchleaf.checkWorkspace")
        assert await editor.workspace_execute_command_async(command) == {"files": 3, "findings": 2}
        listed = [uri for uri, items in editor.closed.items() if items]
        assert sorted(listed) == [f"{home}/maker.py", f"{home}/other.py"]
        maker = editor.open(f"{home}/maker.py", MAKER)
        assert [one.code for one in await editor.shown(maker)] == ["non-leaf-optimizer"]
        [fix, *_] = await editor.actions(maker, "zeros", only=["quickfix"])
        editor.apply(fix)
        await editor.cleared(maker)
    finally:
        await editor.quit()
