"""Following tensors into the project's other files, and into installed packages."""

import pytest

from torchleaf.views.hover import explain_at, explain_bindings

USE = "w.sum().backward()\nprint(w.grad)\n"
MAKE = "import torch\ndef make():\n    return torch.ones(3, requires_grad=True).cuda()\n"


def places(report):
    return [
        (
            one.rule,
            one.span.source.path.replace("\\", "/").rpartition("/")[2],
            one.span.position.line,
        )
        for one in report.findings
        if one.severity != "hint"
    ]


def test_device_constant_through_a_re_export_in_a_src_layout(check):
    report = check(
        {
            "src/pkg/config.py": "import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'\n",
            "src/pkg/__init__.py": "from .config import *\n",
            "scripts/train.py": "import torch\nfrom pkg import DEVICE\n"
            "w = torch.ones(3, requires_grad=True).to(DEVICE)\n" + USE,
        }
    )
    assert places(report) == [("non-leaf-grad", "train.py", 3)]


def test_constant_that_is_the_cpu_is_no_move(check):
    main = "import torch, config\nw = torch.ones(3, requires_grad=True).to(config.DEVICE)\n" + USE
    assert places(check({"config.py": "DEVICE = 'cpu'\n", "main.py": main})) == []


def test_base_class_from_a_relative_import(check):
    report = check(
        {
            "pkg/__init__.py": "",
            "pkg/base.py": "from torch import nn\nclass Base(nn.Module):\n    pass\n",
            "pkg/net.py": "import torch\nfrom . import base\nclass Net(base.Base):\n"
            "    def __init__(self):\n        super().__init__()\n"
            "        self.w = torch.nn.Parameter(torch.ones(1)).cuda()\n",
        }
    )
    assert places(report) == [("unregistered-parameter", "net.py", 6)]


def test_finding_sits_at_its_cause_unless_that_file_is_excluded(check):
    files = {"maker.py": MAKE, "main.py": "from maker import make\nw = make()\n" + USE}
    seen = check(files)
    assert places(seen) == [("non-leaf-grad", "maker.py", 3)]
    assert seen.findings[0].related[-1].span.source is seen.source
    unseen = check(files, is_excluded=lambda path: True)
    assert places(unseen) == [("non-leaf-grad", "main.py", 2)]
    assert unseen.findings[0].related[0].span.source.path.endswith("maker.py")


def test_what_another_file_did_at_import_is_not_known(check):
    maker = "import torch\nw = torch.ones(3, requires_grad=True)\n(w * w).sum().backward()\n"
    assert (
        places(check({"maker.py": maker, "main.py": "from maker import w\nw.grad.zero_()\n"})) == []
    )


def test_default_device_set_by_an_import(check):
    setup = "import torch\ntorch.set_default_device('cuda')\n"
    main = "import torch, setup_gpu\nw = torch.ones(3, requires_grad=True).cuda()\n" + USE
    assert places(check({"setup_gpu.py": setup, "main.py": main})) == []


def test_import_cycle(check):
    report = check(
        {
            "a.py": "from b import make, other\n" + MAKE,
            "b.py": "from a import make, other\nother()\nw = make()\n" + USE,
        }
    )
    assert places(report) == [("non-leaf-grad", "a.py", 4)]


def test_types_from_an_installed_package(check):
    site = "env/lib/python3.11/site-packages"
    zoo = (
        "import torch\nfrom torch import nn\nclass Model(nn.Module):\n"
        "    def __init__(self):\n        self.head = nn.Linear(1, 1)\n"
        "    def forward(self, x) -> torch.Tensor: ...\n"
        "def build() -> Model: ...\n"
    )
    main = (
        "import torch, zoo\nnet = zoo.build()\nnet.head.requires_grad = False\nout = net(torch.ones(1))\n"
        "class Mine(zoo.Model):\n    def __init__(self):\n        super().__init__()\n"
        "        self.w = torch.nn.Parameter(torch.ones(1)) * 2\n"
    )
    files = {
        "env/pyvenv.cfg": "",
        "env/bin/python": "",
        f"{site}/zoo/__init__.py": zoo,
        "main.py": main,
    }
    report = check(files, python="env")
    assert places(report) == [
        ("misspelled-requires-grad", "main.py", 3),
        ("unregistered-parameter", "main.py", 8),
    ]
    assert "out" in [one.name for one in explain_bindings(report)]


def test_jedi_types_what_the_interpreter_cannot(check):
    text = 'import torch\ndef f(x, y):\n    """:type x: torch.Tensor"""\n    return x, y\n'
    report = check({"main.py": text})
    assert explain_at(report, text.rindex("x")).verdict.startswith("`x` is a tensor")
    assert explain_at(report, text.rindex("y")) is None


def test_a_long_detour_through_plain_code_leaves_steps_for_the_tensors(check):
    tidy = "".join(f"    if '{n}' in text:\n        text = text.strip()\n" for n in range(40))
    calls = "".join(f"    text = tidy(text + '{n}')\n" for n in range(600))
    library = (
        f"{MAKE}def tidy(text):\n{tidy}    return text + '.'\n"
        f"def start(text):\n{calls}    return make()\n"
    )
    main = "import sys\nfrom library import start\nw = start(sys.argv[1])\n" + USE
    assert places(check({"library.py": library, "main.py": main})) == [
        ("non-leaf-grad", "library.py", 3)
    ]


def test_long_call_into_another_file_leaves_steps_for_what_follows(check):
    body = "    x = torch.tanh(x) * torch.ones(3)\n" * 12
    helpers = "".join(f"def f{n}(x):\n{body}    return f{n + 1}(f{n + 1}(x))\n" for n in range(14))
    main = (
        "import torch\nfrom long import f0\ndef use(x):\n    f0(x)\n"
        "    for _ in range(2):\n        w = torch.ones(3)\n        w.cuda()\n"
    )
    report = check({"long.py": f"import torch\n{helpers}def f14(x): return x\n", "main.py": main})
    assert places(report) == [("discarded-move", "main.py", 7)]


@pytest.mark.parametrize(
    ("line", "found"),
    [("cls.__doc__ = 'text'", [("leaf-inplace", "main.py", 9)]), ("cls.step = print", [])],
)
def test_helper_of_a_decorator_is_followed_if_it_patches(check, line, found):
    tools = (
        f"def helper(cls):\n    {line}\n    return cls\ndef mark(cls):\n    return helper(cls)\n"
    )
    main = (
        "import torch\nfrom tools import mark\nw = torch.ones(3, requires_grad=True)\n\n\n@mark\n"
        "class A:\n    def step(self):\n        w.add_(1)\n    unused = 0\nA().step()\n"
    )
    assert places(check({"tools.py": tools, "main.py": main})) == found


def test_return_annotation_of_a_call_that_is_not_followed(check):
    base = "import torch\nclass Base:\n    def weight(self) -> torch.Tensor:\n        raise NotImplementedError\n"
    main = "from base import Base\nimport torch\nw = Base().weight()\nw.cuda()\n"
    assert places(check({"base.py": base, "main.py": main})) == [("discarded-move", "main.py", 4)]


def test_function_that_another_file_stores_is_still_called(check):
    tools = "def add_hook(fn, hooks):\n    hooks.append(fn)\n    return fn\n"
    main = (
        "import torch\nfrom tools import add_hook\nw, hooks = torch.ones(2), []\n"
        "add_hook(lambda: w.requires_grad_(), hooks)\nhooks[0]()\nw.sum().backward()\n"
    )
    assert places(check({"tools.py": tools, "main.py": main})) == []


@pytest.mark.parametrize(
    ("imported", "end"),
    [("build", "if __name__ == '__main__':\n    launch(run)\n"), ("build_and_fit as build", "")],
)
def test_training_code_follows_other_files_at_length(check, imported, end):
    body = "    x = torch.tanh(x) * torch.ones(3)\n" * 100
    long = (
        f"import torch\ndef build():\n    x = torch.ones(3, requires_grad=True)\n{body}    return last(x)\n"
        "def last(x):\n    return torch.relu(x)\n"
        "def build_and_fit():\n    torch.ones(1, requires_grad=True).backward()\n    return build()\n"
    )
    main = f"import torch\nfrom long import {imported}\ndef run():\n    build().numpy()\n{end}"
    assert places(check({"long.py": long, "main.py": main})) == [("numpy-conversion", "main.py", 4)]


def test_an_argument_typed_in_another_file_has_its_place_there(check):
    library = "import torch\ndef read(x: torch.Tensor):\n    return x.grad\n"
    main = "import other\nfrom library import read\n" + "\n" * 9 + "read(other.batch())\n"
    assert places(check({"library.py": library, "main.py": main})) == []


@pytest.mark.parametrize("name", ["pick()", "DEVICE"])
def test_a_helper_picks_mps(check, name):
    helper = (
        "import torch\ndef pick():\n    if torch.cuda.is_available():\n        return 'cuda'\n"
        "    return 'mps' if torch.backends.mps.is_available() else 'cpu'\nDEVICE = pick()\n"
    )
    main = f"import torch, helper\ntorch.nn.Linear(3, 1).to(helper.{name})(torch.ones(3).cuda())\n"
    report = check({"helper.py": helper, "main.py": main})
    assert places(report) == [("mps-unsupported", "main.py", 2)]


def test_rows_of_a_tensor_are_asked_for_in_another_file(check):
    library = "\n" * 50 + "from tqdm import tqdm\ndef bar(items):\n    return tqdm(items)\n"
    main = (
        "import torch\nfrom library import bar\nw = torch.ones(2, 3, requires_grad=True)\n"
        "for row in bar(w):\n    row.grad.sum()\n"
    )
    report = check({"library.py": library, "main.py": main})
    assert places(report) == [("non-leaf-grad", "main.py", 5)]
    assert {span.position.line for span, _ in report.findings[0].related} <= {3, 4, 5}
