"""Programs around each rewrite: a helper, some calls that may work, and one that shows a mistake.

The last call stands under `SWITCH`, so that one program can be run with and without it.
"""

import random
from textwrap import dedent, indent

SWITCH = 'os.environ.get("BAD")'
IMPORTS = [
    "import torch\nfrom torch import nn",
    "import torch\nimport torch.nn as nn",
    "import torch\nfrom torch import nn\nif TYPE_CHECKING:\n    import torch as th",
    "try:\n    import torch\n    from torch import nn\nexcept ImportError:\n    torch = None",
]
PRELUDE = """\
import copy, os
from typing import TYPE_CHECKING
import numpy as np
{imports}
from torch.autograd import Variable
device = "cuda" if torch.cuda.is_available() else "cpu"
"""
# Each sets `x`, and `v` to a leaf whose gradient may show a change.
ARGUMENTS = {
    "none": "x = None",
    "number": "x = 2.0",
    "array": "x = np.ones(3, dtype='float32')",
    "list": "x = [1.0, 2.0, 3.0]",
    "plain": "x = torch.rand(3)",
    "double": "x = torch.rand(3).double()",
    "gpu": "x = torch.rand(3).to(device)",
    "leaf": "x = v",
    "parameter": "x = nn.Parameter(torch.rand(3))",
    "frozen": "x = nn.Parameter(torch.rand(3), requires_grad=False)",
    "activation": "x = v + 1",
    "gpu activation": "x = (v + 1).to(device)",
    "leaves": "x = [v, v]",
    "module": "x = nn.Linear(3, 1)",
    "dtype": "x = torch.float32",
    "cpu": "x = 'cpu'",
    "device": "x = device",
}
USES = [
    "",
    "if torch.is_tensor(y) and y.requires_grad:\n    (y * y).sum().backward()",
    "if torch.is_tensor(x) and x.requires_grad:\n    (x * x).sum().backward()",
    "y += 1",
    "y[0] = 5",
]
FACTORIES = ["ones(3{})", "zeros(3{})", "randn(3{})", "full((3,), 0.1{})", "tensor([0.1, 2, 3]{})"]
OPTIONS = ["", "", ", dtype=torch.float64", ", pin_memory=torch.cuda.is_available()"]
CHAINS = [".to(x)", ".to(x).double()", ".float().to(x)", ".to(x) * 2", ".to(x).view(3, 1)"]
OPTIMISE = "torch.optim.SGD([y], lr=1)"


def helpers(pick):
    """The body of `f(x)`, the argument that shows its mistake, and what must follow for that."""
    made = "torch." + pick(FACTORIES).format(pick(OPTIONS))
    leaf = "torch." + pick(FACTORIES).format(pick(OPTIONS) + ", requires_grad=True")
    convert = pick(["np.asarray(x)", "np.array(x)", "x.numpy()", "np.stack([x, x])"])
    guard = pick(["", "if x is None:\n    return None\n"])
    return {
        "fold": (f"return {leaf}{pick(CHAINS)}", "device", OPTIMISE),
        "fold later": (f"w = {leaf}\nw = w{pick(CHAINS)}\nreturn w", "device", OPTIMISE),
        "flag last": ("x = x.requires_grad_().to(device)\nreturn x", "plain", OPTIMISE),
        "parameter": (f"w = nn.Parameter({made}).to(x)\nreturn w", "device", OPTIMISE),
        "device": (f"{guard}return x * {made}", "gpu", ""),
        "device early": (f"b = {made}\nif x is None:\n    return b\nreturn x * b", "gpu", ""),
        "device in a branch": (
            f"b = {made}\nif x is not None and len(x) > 3:\n    return x[:3] * b\nreturn b",
            "gpu",
            "",
        ),
        "numpy": (f"{guard}return {convert}", pick(["gpu", "activation", "gpu activation"]), ""),
        "numpy write": (f"a = {convert}\na[0] = 7\nreturn x", pick(["gpu", "leaf"]), ""),
        "deepcopy": ("return copy.deepcopy(x)", "activation", ""),
        "in place": (pick(["x.mul_(2)", "x *= 2", "x[0] = 3"]) + "\nreturn x", "parameter", ""),
        "retain": (
            "h = x * 2\nreturn h",
            "leaf",
            "y.sum().backward()\ny.grad.norm()",
        ),
        "index": ("(x[0] * 2).backward()\ng = x[0].grad\nreturn x", "leaf", ""),
        "clear": ("x.grad.zero_()\nreturn x", "leaf", ""),
        "flag": ("x.requires_grad = True\nreturn x", "activation", ""),
        "variable": (
            f"x = Variable(x{pick(['', ', requires_grad=True'])})\nreturn x",
            "plain",
            "",
        ),
        "move": (f"b = {made}\nx = x\nreturn b.pin_memory() * x", "gpu", ""),
        "filled": (f"return {leaf}.uniform_().to(x)", "device", OPTIMISE),
        "flag line": (
            f"w = {made}\nw.requires_grad = True\nw = w{pick(CHAINS)}\nreturn w",
            "device",
            OPTIMISE,
        ),
        "helper": (f"w = {leaf}\nreturn w{pick(CHAINS)}", "device", OPTIMISE),
        "no flag": (
            "(x * nn.Linear(3, 1).bias.to(x.device)).sum().backward()\nreturn x.grad * 2",
            "plain",
            "",
        ),
        "buffer": (
            dedent(f"""\
            class Shift(nn.Module):
                {pick(["pass", "pass", "shift = None"])}
                def __init__(self):
                    super().__init__()
                    self.shift = {made}
                def forward(self, x):
                    return x + self.shift
            net = Shift()
            print(list(net.state_dict()))
            return net.to(x.device)(x)"""),
            "gpu",
            "",
        ),
    }


KINDS = list(helpers(random.Random(0).choice))


def call(number, argument, use, no_grad=False):
    lines = ["v = torch.rand(3, requires_grad=True)", ARGUMENTS[argument]]
    lines += ["with torch.no_grad():\n    y = f(x)" if no_grad else "y = f(x)", use]
    lines += [f"x{number}, y{number}, g{number} = x, y, v.grad", "print(type(y).__name__)"]
    lines += ["if isinstance(y, np.ndarray):\n    print(y)"]
    return "\n".join(filter(None, lines)) + "\n"


def generate(seed, works):
    """`works` tells whether a program runs. Only calls that do are kept."""
    rng = random.Random(seed)
    body, argument, use = helpers(rng.choice)[KINDS[seed % len(KINDS)]]
    text = PRELUDE.format(imports=rng.choice(IMPORTS)) + f"def f(x):\n{indent(body, '    ')}\n"
    for number in range(rng.choice([0, 3, 6])):
        more = call(number, rng.choice(list(ARGUMENTS)), rng.choice(USES), rng.random() < 0.2)
        text += more if works(text + more) else ""
    return text + f"if {SWITCH}:\n{indent(call('_bad', argument, use), '    ')}"
