"""Seeded training programs, whose parameters meet every fate that the table tells apart."""

from random import Random

HEAD = """\
import copy, os
import torch
from torch import nn

DEPTH = {depth}
FLAG = os.environ.get("UNSET_IN_TESTS", "{flag}") == "on"

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.fc1 = nn.Linear(4, 4, bias={bias})
        self.fc2 = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.ones(4), requires_grad={gain})

    def forward(self, x):
        {block}

class Net(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.stem = {stem}
        {stack}
        self.side = nn.Linear(4, 4)
        self.head = nn.Linear(4, 4)
        {extra}

    def forward(self, x):
        {start}
        {apply}
        {end}

net = Net(DEPTH)
scale = torch.ones(4, requires_grad={scale})
{freeze}
{optimizers}
{late}
for epoch in range({epochs}):
    {each}
    loss = (net(torch.randn(2, 4)) * {factor}).pow(2).sum() + anchor.sum()
    loss.backward()
    opt.step()
    {second}
"""
# Run after the program, and never shown to the analysis.
TRUTH = """
named = {"net": dict(net.named_parameters()), "tensors": {"scale": scale, "anchor": anchor}}
optimizers = {name: one for name, one in globals().items() if isinstance(one, torch.optim.SGD)}
RESULT = {
    model: {
        name: {
            "requires_grad": p.requires_grad,
            "gets_gradient": p.grad is not None,
            "optimizers": sorted(
                key for key, one in optimizers.items()
                if any(p is q for group in one.param_groups for q in group["params"])
            ),
        }
        for name, p in parameters.items()
    }
    for model, parameters in named.items()
}
"""
_TESTS = [
    "'norm' in name",
    "'fc1' in name",
    "name.endswith('.bias')",
    "name.startswith('blocks.1.')",
    "name.startswith(('stem', 'head'))",
    "'blocks.5' in name",
    "not name.startswith('blocks')",
    "name.split('.')[-1] == 'gain'",
    "name.split('.')[-1] != 'weight' and '2' in name",
    "name == 'blocks.3.fc2.weight'",
    "name in ('head.weight', 'blocks.0.gain')",
    "any(part in name for part in ['fc2', 'side'])",
    "p.dim() < 2",
]
_FREEZES = [
    "",
    "for name, p in net.named_parameters():\n    if TEST:\n        p.requires_grad = False",
    "for name, p in net.named_parameters():\n    p.requires_grad_(TEST)",
    "net.blocks.requires_grad_(False)\nnet.blocks[-1].requires_grad_(True)",
    "for block in net.blocks[:2]:\n    block.requires_grad_(False)",
    "for n, block in enumerate(net.blocks):\n    if n < 3:\n        block.requires_grad_(False)",
    "for n in range(len(net.blocks) - 1):\n    net.blocks[n].fc1.requires_grad_(False)",
    "for p in list(net.parameters())[:-9]:\n    p.requires_grad = False",
    "n = 0\nfor one in net.blocks:\n    n += 1\n    if n < 4:\n        one.requires_grad_(False)",
    "for m in net.modules():\n    if isinstance(m, nn.LayerNorm):\n        m.requires_grad_(False)",
    "for n, block in zip(range(3), net.blocks):\n    block.requires_grad_(False)",
    "if FLAG:\n    net.stem.requires_grad_(False)",
]
_GIVEN = [
    "net.parameters()",
    "[p for p in net.parameters() if p.requires_grad]",
    "filter(lambda p: p.requires_grad, net.parameters())",
    "[p for name, p in net.named_parameters() if TEST]",
    "{name: p for name, p in net.named_parameters() if not (TEST)}.values()",
    "[*net.head.parameters(), *net.blocks.parameters(), scale]",
    "net.blocks[0].parameters()",
    "net.head.parameters() if FLAG else net.parameters()",
]
_CHOICES = {
    "depth": ["2", "3", "7", "40", "int(os.environ.get('UNSET_IN_TESTS', 6))"],
    "flag": ["on", "off"],
    "bias": ["True", "False", "FLAG"],
    "gain": ["True", "True", "False"],
    "block": [
        "return x + self.fc2(self.fc1(self.norm(x)).tanh()) * self.gain",
        "return x + self.fc1(self.norm(x)) * self.gain",
        "return x + self.fc2(self.fc1(self.norm(x)).detach())",
        "return self.fc2(self.norm(x.detach())) * self.gain.data",
        "return x + (self.fc1(x) if FLAG else self.fc2(x)) * self.gain",
    ],
    "stem": ["nn.Linear(4, 4)", "nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))"],
    "stack": [
        "self.blocks = nn.ModuleList([Block() for _ in range(depth)])",
        "self.blocks = nn.Sequential(*(Block() for _ in range(depth)))",
        "self.blocks = nn.ModuleList()\n        for n in range(depth):\n"
        "            self.blocks.append(Block())",
        "first = Block()\n"
        "        self.blocks = nn.ModuleList(copy.deepcopy(first) for _ in range(depth))",
    ],
    "extra": ["", "", "self.head.weight = self.side.weight", "self.spare = nn.Linear(4, 4)"],
    "start": [
        "x = self.stem(x)",
        "x = self.stem(x).detach()",
        "with torch.no_grad():\n            x = self.stem(x)",
        "x = x + (self.stem(x) > 0).float()",
    ],
    "apply": [
        "for block in self.blocks:\n            x = block(x)",
        "for block in self.blocks:\n            x = block(x)",
        "for n in range(len(self.blocks)):\n            x = self.blocks[n](x)",
        "for block in self.blocks[1:]:\n            x = block(x)",
    ],
    "end": [
        "return self.head(x)",
        "return self.head(x) + self.side(x)",
        "return self.head(x) + self.side(x).sum().item()",
        "if FLAG:\n            x = self.side(x)\n        return self.head(x)",
    ],
    "scale": ["True", "True", "False"],
    "factor": ["scale", "2", "scale.detach()"],
    "late": ["", "", "net.head = nn.Linear(4, 4)", "net.side = nn.Linear(4, 4)"],
    "epochs": ["1", "8"],
    "each": ["", "", "", "if epoch == 5:\n        net.requires_grad_(True)"],
}


def program(seed):
    random = Random(seed)

    def tested(options):
        return random.choice(options).replace("TEST", random.choice(_TESTS))

    parts = {key: random.choice(options) for key, options in _CHOICES.items()}
    groups = f"[{{'params': {tested(_GIVEN)}}}, {{'params': [anchor], 'lr': 0}}]"
    optimizers = f"anchor = torch.ones(1, requires_grad=True)\nopt = torch.optim.SGD({groups}, 0)"
    second = random.random() < 0.3
    if second:
        optimizers += "\nother = torch.optim.SGD(net.side.parameters(), 0)"
    return HEAD.format(
        **parts, freeze=tested(_FREEZES), optimizers=optimizers, second="other.step()" * second
    )
