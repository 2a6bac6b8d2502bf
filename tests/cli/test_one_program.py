"""A finding, its fix and its ignore comment do not depend on which files are named."""

import subprocess
import sys
from pathlib import Path

import pytest

MAKER = """\
import torch


def trainable(size, device):
    return torch.zeros(size, requires_grad=True).to(device)
"""
FIXED = "torch.zeros(size, device=device, requires_grad=True)"
USER = """\
import torch
from maker import trainable

w = trainable(3, "cuda")
solver = torch.optim.SGD([w], lr=0.1)
"""
MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, x):
        return self.layer(x)
"""
NAMED = [["a.py"], ["a.py", "maker.py"], ["maker.py", "a.py"], ["."]]


@pytest.mark.parametrize("named", NAMED)
def test_one_place_and_one_fix(project, check, named):
    project({"a.py": USER, "maker.py": MAKER})
    (finding,) = check(*named).json
    assert (finding["path"], finding["line"]) == ("maker.py", 5)
    assert "a.py" in {place["path"] for place in finding["related"]}
    assert [(fix["path"], fix["safe"]) for fix in finding["fixes"]] == [("maker.py", True)] * 2


@pytest.mark.parametrize("named", [*NAMED, ["maker.py"]])
def test_one_ignore_comment(project, check, named):
    comment = "  # torchleaf: ignore[non-leaf-optimizer]\n"
    project({"a.py": USER, "maker.py": MAKER[:-1] + comment})
    assert check("--min-severity=hint", *named).found == []


def test_a_comment_that_no_caller_needs_is_unused(project, check):
    project({"a.py": USER, "maker.py": MAKER[:-1] + "  # torchleaf: ignore[graph-cut]\n"})
    assert check("--min-severity=hint", "maker.py").found == [("maker.py", "unused-suppression")]


@pytest.mark.parametrize("named", [["a.py"], ["."]])
def test_a_symptom_in_a_model_sits_at_the_call_that_brings_the_tensor(project, check, named):
    user = "import torch\nfrom model import Net\nnet = Net().cuda()\nnet(torch.ones(2, 3))\n"
    project({"a.py": user, "model.py": MODEL})
    (finding,) = check(*named).json
    assert (finding["path"], finding["line"]) == ("a.py", 4)
    assert ("model.py", 11) in {(place["path"], place["line"]) for place in finding["related"]}


def test_a_factory_with_several_callers_is_fixed_once(project, check):
    project({"a.py": USER, "b.py": USER, "maker.py": MAKER})
    result = check("--fix")
    assert (result.status, "Fixed 1 finding in 1 file" in result.err) == (0, True)
    assert Path("maker.py").read_text().endswith(f"return {FIXED}\n")


def test_fixes_from_several_analyses_land_in_one_file(project, cli):
    more = MAKER.replace("import torch\n", "").replace("trainable", "other")
    own = "w = torch.ones(1, requires_grad=True).cuda()\ntorch.optim.SGD([w], lr=1)\n"
    project(
        {"a.py": USER, "b.py": USER.replace("trainable", "other"), "maker.py": MAKER + more + own}
    )
    assert "Would fix 3 findings in 1 file" in cli("check", "--diff").err
    assert cli("check", "--fix").status == 0
    assert Path("maker.py").read_text().count(FIXED) == 2


def test_a_file_that_was_not_named_is_not_written(project, check):
    project({"a.py": USER, "maker.py": MAKER})
    result = check("--fix", "a.py")
    assert Path("maker.py").read_text() == MAKER
    assert "`--fix` changes only the files that you name, so not maker.py." in result.err


def test_an_excluded_file_gets_no_finding_and_no_fix(project, check):
    project({"a.py": USER, "maker.py": MAKER, "torchleaf.toml": 'exclude = ["maker.py"]'})
    (finding,) = check().json
    assert (finding["path"], finding["fixes"]) == ("a.py", [])


SCALED = MAKER.replace(".to(device)", " * 2")
ADDS = "from lib import trainable as make\nx = make(3, 'cpu')\nx += 1\n"


@pytest.mark.parametrize("named", [["a.py"], ["."]])
def test_no_fix_that_breaks_another_caller(project, check, named):
    project({"a.py": USER, "maker.py": SCALED})
    assert check(*named).json[0]["fixes"]
    project({"tools/b.py": ADDS, "lib/__init__.py": "from maker import *\n"})
    assert check(*named).json[0]["fixes"] == []


def test_with_too_many_callers_to_try_a_fix_is_unsafe(project, check):
    project({f"user{n}.py": USER for n in range(12)} | {"maker.py": MAKER})
    assert {fix["safe"] for fix in check("user0.py").json[0]["fixes"]} == {False}


HELPER = """\
import numpy as np
import torch


def mean(values):
    return np.asarray(values).mean()


mean(torch.ones(3, requires_grad=True))
"""


@pytest.mark.parametrize(
    ("caller", "safety"),
    [
        ("mean(torch.ones(2))", [True]),
        ("mean(load())", [False]),
        ("pool.map(mean, arrays)", [False]),
        ("mean([1, 2])", []),
    ],
)
def test_safety_is_for_every_caller_in_the_project(project, check, caller, safety):
    project({"a.py": HELPER, "b.py": f"import torch\nfrom a import mean\n{caller}\n"})
    assert [fix["safe"] for fix in check("a.py").json[0]["fixes"]] == safety


RAYS = """\
import torch


def sample():
    return torch.eye(3).cuda() @ torch.rand(3, 5)
"""


@pytest.mark.parametrize(
    ("name", "imports", "found"),
    [("main.py", "scene", 0), ("main.py", "json", 1), ("test_rays.py", "rays", 1)],
)
def test_a_default_device_holds_for_what_the_script_imports(project, check, name, imports, found):
    script = f"import torch, {imports}\ntorch.set_default_device('cuda')\n"
    project({"rays.py": RAYS, "scene.py": "from rays import sample\n", name: script})
    assert len(check("rays.py").found) == found


@pytest.mark.parametrize(
    ("use", "found"),
    [
        ("groups = [{'params': one.parameters()} for one in net.prompts]", 0),
        ("for p in net.prompts[0].parameters(): p.requires_grad = False", 1),
        ("print(net.prompts)", 1),
    ],
)
def test_listed_layers_that_another_file_trains(project, check, use, found):
    model = MODEL.replace("layer = nn.Linear(3, 1)", "prompts = [nn.Linear(3, 1)]")
    project(
        {
            "model.py": model.replace("self.layer", "self.prompts[0]"),
            "b.py": f"def f(net):\n    {use}\n",
        }
    )
    assert len(check("model.py").found) == found


HERE = "os.path.dirname(os.path.abspath(__file__))"
CHANGES = [
    f"sys.path.insert(0, os.path.join({HERE}, '..', 'lib'))",
    f"sys.path.insert(0, {HERE} + '/../lib')",
    f"sys.path.append(os.path.join(os.path.dirname({HERE}), 'lib'))",
    f"sys.path.insert(1, f'{{{HERE}}}/../lib')",
    "sys.path.insert(0, str(Path(__file__).resolve().parents[1] / 'lib'))",
    "ROOT = Path(__file__).parent.parent\nif str(ROOT) not in sys.path:\n    sys.path.append(str(ROOT / 'lib'))",
    "sys.path.insert(0, '../lib')",
    "sys.path += ['../lib']",
    "sys.path = ['../lib'] + sys.path",
    "sys.path[:0] = ['../lib', '..']",
    "sys.path.extend(['../lib', '..'])",
    "for name in ['..', '../lib']:\n    sys.path.insert(0, name)",
    "sys.path.append(os.path.join(os.path.dirname(os.getcwd()), 'lib'))",
    "sys.path.append(sys.path[0] + '/../lib')",
    "import _init_paths",
    "from _init_paths import *",
    "import loader\nsys.path.append('../lib')",
    f"sys.path.append('%s/../lib' % {HERE})",
    f"sys.path.append('{{}}/../{{}}'.format({HERE}, 'lib'))",
    "sys.path.append('/'.join(os.path.abspath(__file__).split('/')[:-2]) + '/lib')",
    "sys.path.append(__file__.rsplit(os.sep, 2)[0] + '/lib')",
    "sys.path.append(str(Path.cwd().parent / 'lib'))",
    "sys.path.append(os.path.dirname(os.path.abspath('.')) + '/lib')",
    "import inspect\nme = inspect.getfile(inspect.currentframe())\nos.sys.path.insert(0, os.path.dirname(me) + '/../lib')",
    "sys.path.insert(1, '..')\nsys.path.insert(1, '../lib')",
    "sys.path.append('..')\nsys.path.insert(1, '../lib')",
    "sys.path.insert(0, '../lib')\nsys.path.insert(len(sys.path), '..')",
    "sys.path.append('../lib')\nsys.path = [one for one in sys.path if 'ros' not in one]",
    f"try:\n    top = {HERE} + '/../lib'\nexcept NameError:\n    top = '..'\nsys.path.append(top)",
    "sys.path.insert(0, '..')\nimport helpers\nsys.path.insert(0, '../lib')",
    "sys.path.insert(0, '/no/such/folder')\nsys.path.append('..')",
]
INIT_PATHS = """\
import os.path as osp
import sys


def add_path(path):
    if path not in sys.path:
        sys.path.insert(0, path)


add_path(osp.join(osp.dirname(__file__), "..", "lib"))
"""
LOADER = """\
import sys


def load(folder):
    sys.path.insert(0, folder)
    import plugin


if __name__ == "__main__":
    sys.path.insert(0, "..")
"""


def with_two_modules(project, change):
    mistake = "def make():\n    import torch\n    return torch.ones(1, requires_grad=True) * 2\n"
    script = (
        f"import os, sys\nfrom pathlib import Path\n{change}\nimport helpers\n"
        "def main():\n    import torch\n    torch.optim.SGD([helpers.make()], lr=1)\nprint(helpers.__file__)\n"
    )
    project({"helpers.py": mistake, "lib/helpers.py": mistake, "pyproject.toml": ""})
    project({"run/a.py": script, "run/_init_paths.py": INIT_PATHS, "run/loader.py": LOADER})


@pytest.mark.parametrize("change", CHANGES)
def test_the_module_is_the_one_that_python_imports(project, check, change):
    with_two_modules(project, change)
    real = subprocess.check_output([sys.executable, "-I", "-B", "-c", RUN], cwd="run", text=True)
    meant = Path("run", real.strip()).resolve().relative_to(Path.cwd().resolve())
    assert check("run/a.py").found == [(str(meant), "non-leaf-optimizer")]


RUN = "import os, runpy, sys; sys.path.insert(0, os.getcwd()); runpy.run_path(os.path.abspath('a.py'))"


@pytest.mark.parametrize(
    "change",
    [
        "sys.path.insert(0, os.environ['LIB'])",
        "sys.path.append(find_root())",
        "top = '../lib'\nif sys.argv[1:]:\n    top = '..'\nsys.path.insert(0, top)",
        f"top = {HERE}\nwhile not is_root(top):\n    top = os.path.dirname(top)\nsys.path.append(top)",
    ],
)
def test_a_module_that_cannot_be_told_is_unknown(project, check, change):
    with_two_modules(project, change)
    assert check("run/a.py").found == []


LIBRARY = HELPER.replace("\nmean(", "\ndef show():\n    mean(")
ON_A_LIST = "mean([1, 2])"


@pytest.mark.parametrize(
    ("added", "other"),
    [
        ("TABLE = {}\nTABLE['mean'] = mean", ""),
        ("import atexit\natexit.register(mean, [1, 2])", ""),
        ("def outer(v):\n    return mean(v)\nouter(torch.ones(1))\nHOOKS = [outer]", ""),
        ("def by(name):\n    return globals()[name]", ""),
        ("", "from stats import mean as m\nSTEPS = [m]"),
        ("", "import sys, stats as s\ngetattr(s, sys.argv[1])([1, 2])"),
        ("", "import sys, stats\nstats.__dict__[sys.argv[1]]([1, 2])"),
        ("", f"import sys, importlib\nimportlib.import_module(sys.argv[1]).{ON_A_LIST}"),
        ("", f"import sys\nsys.path.insert(0, sys.argv[1])\nfrom stats import mean\n{ON_A_LIST}"),
    ],
)
def test_a_caller_that_cannot_be_followed_makes_a_fix_unsafe(project, check, added, other):
    project({"stats.py": LIBRARY, "b.py": "def f(args, mean):\n    return getattr(args, mean)\n"})
    assert [fix["safe"] for fix in check("stats.py").json[0]["fixes"]] == [True]
    project({"stats.py": f"{LIBRARY}{added}\n", "b.py": f"{other}\n"})
    assert [fix["safe"] for fix in check("stats.py").json[0]["fixes"]] == [False]


@pytest.mark.parametrize(("decorator", "safe"), [("register", False), ("lru_cache(8)", True)])
def test_a_decorator_may_keep_the_function_for_other_callers(project, check, decorator, safe):
    imports = "from functools import lru_cache\nfrom table import register\n"
    table = "ALL = []\ndef register(f):\n    ALL.append(f)\n    return f\n"
    text = imports + LIBRARY.replace("def mean", f"@{decorator}\ndef mean")
    project({"stats.py": text, "table.py": table})
    assert [fix["safe"] for fix in check("stats.py").json[0]["fixes"]] == [safe]


@pytest.mark.parametrize(
    "files",
    [
        {"pkg/__init__.py": LIBRARY, "pkg/use.py": f"from . import mean\n{ON_A_LIST}\n"},
        {
            "pkg/stats.py": LIBRARY,
            "pkg/__init__.py": "try:\n    from .stats import mean as avg\nexcept OSError:\n    pass\n",
            "use.py": "from pkg import avg\navg([1, 2])\n",
        },
    ],
)
def test_callers_through_a_package(project, check, files):
    project(files)
    assert check().json[0]["fixes"] == []


def test_a_global_of_another_file_is_folded_into_its_factory(project, check):
    user = "import torch\nfrom state import W\ntorch.optim.SGD([W], lr=1)\n"
    project(
        {"a.py": user, "state.py": "import torch\nW = torch.ones(3, requires_grad=True).cuda()\n"}
    )
    check("--fix")
    assert 'torch.ones(3, device="cuda", requires_grad=True)\n' in Path("state.py").read_text()


@pytest.mark.parametrize(
    ("held", "result", "use"),
    [
        ("torch.ones(3)", "x + self.held", "net.held = 0.5"),
        ("[nn.Linear(3, 3)]", "self.held[0](x)", "net.held.append(torch.relu)"),
        ("[nn.Linear(3, 3)]", "self.held[0](x)", "net.held = [torch.relu]"),
    ],
)
def test_nothing_is_registered_that_another_file_gives_plain_values(
    project, check, held, result, use
):
    model = MODEL.replace("layer = nn.Linear(3, 1)", f"held = {held}")
    model = model.replace("self.layer(x)", result) + "Net().cuda()(torch.ones(3).cuda())\n"
    project({"model.py": model})

    def registrations():
        titles = [fix["title"] for fix in check("model.py").json[0]["fixes"]]
        return [title for title in titles if not title.startswith("Move")]

    assert registrations()
    project({"b.py": f"import torch\nfrom model import Net\nnet = Net()\n{use}\n"})
    assert registrations() == []
