"""The answer agrees with a run of the whole program, or says what is missing."""

import pytest

from tests import oracle
from tests.probe.probing import PATIENCE, leaf_and_grad, probed, run, runner, sliced
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.verdict import probe

START = """\
import argparse, json, sys, numpy, torch
net = torch.nn.Linear(3, 1)
solver = torch.optim.SGD(net.parameters(), lr=0.1)
"""
ARGUMENTS = """\
parser = argparse.ArgumentParser()
parser.add_argument("data")
parser.add_argument("--width", type=int, required=True)
parser.add_argument("--frozen", action="store_true")
args = parser.parse_args()
w = torch.ones(args.width, requires_grad=not args.frozen) * 2  # here
"""
SETTINGS = """\
with open("settings.json") as file:
    settings = json.load(file)
out = torch.nn.Linear(3, settings["width"])(torch.ones(3))  # here
"""


def test_a_derivative_is_no_read_of_grad(tmp_path):
    program = """
t = torch.ones(3, requires_grad=True)
(slope,) = torch.autograd.grad(net(t).sum(), t)  # here
"""
    assert probed(tmp_path, START + program).tensor["requires_grad"] is False


@pytest.mark.parametrize(("position", "has_grad"), [(0, False), (1, False), (2, True)])
def test_grad_is_read_when_the_program_reads_it(tmp_path, position, has_grad):
    lines = ["solver.zero_grad()", "net(torch.ones(3)).backward()", "solver.step()"]
    lines.insert(position, "print(net.weight.grad)  # here")
    program = START + "for step in range(3):\n" + "".join(f"    {line}\n" for line in lines)
    assert ("None" not in oracle.run(program).stdout) == has_grad
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (True, has_grad)
    assert ("differs between passes" in str(result.notes)) == (position == 0)


@pytest.mark.parametrize("rest", ["", "def train(net, x):\n    net(x).sum().backward()"])
def test_no_gradient_is_made_up_for_an_unused_parameter(tmp_path, rest):
    program = f"""import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.spare = torch.nn.Parameter(torch.ones(3))  # here
{rest}
"""
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (True, None) and "observe" in result.notes[0]


def test_arguments_are_given_or_made_up(tmp_path):
    piece = sliced(tmp_path, START + ARGUMENTS)
    made_up = run(piece)
    assert leaf_and_grad(made_up) == (False, False) and made_up.tensor["shape"] is None
    assert "`--width` is not given, so it is 8" in made_up.substitutions[1]

    def given(*args):
        return probe(piece, runner(), Options("simulated", PATIENCE, args=args))

    frozen = given("here", "--width", "5", "--frozen")
    assert (frozen.tensor["is_leaf"], frozen.tensor["shape"], frozen.substitutions) == (
        True,
        [5],
        (),
    )
    assert "refused its command line" in given("--height").reason


def test_a_missing_entry_of_argv_says_how_to_give_it(tmp_path):
    result = probed(tmp_path, START + "w = torch.ones(int(sys.argv[1]))  # here")
    assert result.status == "inconclusive" and "after `--`" in result.reason


def test_a_local_file_is_read(tmp_path):
    (tmp_path / "settings.json").write_text('{"width": 12}')
    result = probed(tmp_path, START + SETTINGS)
    assert result.tensor["shape"] == [12] and "replaced" not in str(result.substitutions)


def test_a_described_stand_in_is_used_though_the_file_is_there(tmp_path):
    (tmp_path / "x.pt").touch()
    piece = sliced(tmp_path, START + "x = torch.load('x.pt')\nout = net(x)  # here", "x=7,3")
    assert piece.fallback is None and run(piece).tensor["shape"] == [7, 1]


def test_a_file_that_cannot_be_read_gets_a_stand_in(tmp_path):
    (tmp_path / "settings.json").write_text("{")
    result = probed(tmp_path, START + SETTINGS)
    assert leaf_and_grad(result) == (False, False) and "JSONDecodeError" in result.notes[-1]


def test_a_slice_that_reads_files_writes_none_beside_them(tmp_path):
    (tmp_path / "settings.json").write_text('{"width": 12}')
    saves = "out.register_hook(lambda grad: torch.save(grad, 'grad.pt'))\nout.sum().backward()"
    result = probed(tmp_path, START + SETTINGS + saves)
    assert "grad.pt" in result.refused[0] and not (tmp_path / "grad.pt").exists()


def test_tokens_from_a_memmap_that_is_not_there(tmp_path):
    program = """
data = numpy.memmap("tokens.bin", dtype=numpy.uint16, mode="r")
starts = torch.randint(len(data) - 16, (4,))
x = torch.stack([torch.from_numpy(data[n : n + 16].astype(numpy.int64)) for n in starts])
hidden = torch.nn.Embedding(50, 8)(x)  # here
"""
    assert probed(tmp_path, START + program).tensor["shape"] == [4, 16, 8]


@pytest.mark.parametrize(
    "loop",
    [
        "for step in range(10**9):",
        "for step, _ in enumerate(torch.load('absent.pt')):",
        "step = 0\nwhile True:\n    step += 1",
    ],
)
@pytest.mark.parametrize(
    "body",
    [
        "if step > 50:\n        {make}\n        {back}",
        "if step < 50:\n        continue\n    {make}\n    {back}",
        "{make}\n    if step % 50 == 49:\n        {back}",
    ],
)
def test_a_loop_goes_on_until_it_trains(tmp_path, loop, body):
    body = body.format(
        make="w = torch.ones(3, requires_grad=True)  # here", back="w.sum().backward()"
    )
    assert leaf_and_grad(probed(tmp_path, f"{START}{loop}\n    {body}\n")) == (True, True)


def test_a_loop_that_is_given_up_says_so(tmp_path):
    program = """
w = torch.ones(3, requires_grad=True)  # here
for step in range(10**12):
    if step == 10**11:
        w.sum().backward()
"""
    result = probed(tmp_path, START + program, seconds=6)
    assert leaf_and_grad(result) == (True, None) and "before it came to line 8" in result.notes[0]


def test_a_shown_slice_waits_too(tmp_path):
    program = """
for step in range(10**9):
    if step > 20:
        out = net(torch.load("absent.pt"))  # here
        out.sum().backward()
"""
    ran = oracle.run(sliced(tmp_path, START + program).script)
    assert ran.stdout == "is_leaf: False requires_grad: True has_grad: False\n" * 2


def test_the_device_of_a_model_that_nobody_builds_is_not_stated(tmp_path):
    program = """import torch
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
    def doubled(self):
        twice = self.weight * 2  # here
"""
    assert probed(tmp_path, program).tensor["device"] is None
