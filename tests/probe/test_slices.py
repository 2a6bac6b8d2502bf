"""What a slice keeps, what it leaves out, and what torch then says."""

import pytest

from tests import oracle
from tests.cli.support import notebook
from tests.probe.probing import LOST_LEAF, leaf_and_grad, probed, report_on, run, slice_at, sliced
from tests.project.trees import write
from torchleaf.runtime.probe.slicing.slicer import ADDED_BACKWARD
from torchleaf.runtime.probe.slicing.target import target_at


def test_a_lost_leaf(tmp_path):
    result = probed(tmp_path, LOST_LEAF)
    assert (result.backend, result.substitutions, result.contradiction) == ("simulated", (), None)
    assert result.tensor == {
        "is_leaf": False,
        "requires_grad": True,
        "has_grad": False,
        "grad_fn": "ToCopyBackward0",
        "device": "cuda:0",
        "dtype": "float32",
        "shape": [3],
    }


def test_the_cpu_backend_has_no_gpu(tmp_path):
    program = LOST_LEAF.replace(".cuda()", '.to("cuda" if torch.cuda.is_available() else "cpu")')
    result = probed(tmp_path, program, backend="cpu")
    assert leaf_and_grad(result) == (True, True) and result.contradiction is None


def test_unrelated_statements_are_left_out(tmp_path):
    program = """
        import logging, requests, torch, wandb
        import matplotlib.pyplot as plt
        requests.get("unrelated")
        w = torch.ones(2)
        w = torch.randn(3, requires_grad=True)  # here
        unrelated = torch.ones(3, requires_grad=True)
        unrelated.sum().backward()
        loss = w.sum()
        torch.save(loss, "unrelated")
        wandb.log({"unrelated": loss})
        plt.plot(w.detach())
        logging.info("unrelated %s", loss)
        loss.backward()
    """
    assert sliced(tmp_path, program).body.splitlines() == [
        "import torch",
        "w = watch_tensor(torch.randn(3, requires_grad=True))",
        "loss = w.sum()",
        "loss.backward()",
    ]


@pytest.mark.parametrize(
    "loop", ["for _ in range(10**9):", "while True:", "for _ in tqdm(range(10**9)):"]
)
def test_training_loops_are_cut_and_others_are_not(tmp_path, loop):
    program = f"""
        import torch
        from tqdm import tqdm
        sizes = []
        for n in range(5):
            sizes.append(n + 1)
        w = torch.ones(sizes, requires_grad=True)  # here
        {loop}
            w.sum().backward()
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (True, True) and result.tensor["shape"] == [1, 2, 3, 4, 5]
    assert result.substitutions == ("line 8: the loop is cut to two passes",)


def test_the_call_that_goes_wrong_is_reported(tmp_path):
    program = """
        import torch
        def use(x):  # here
            x.sum().backward()
        w = torch.ones(2, requires_grad=True)
        use(w), use(w * 2), use(w)
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (False, False) and "differs" in result.notes[0]


def test_a_backward_pass_is_added_only_where_there_is_none(tmp_path):
    start = "import torch\nw = torch.ones(2, requires_grad=True)  # here\n"
    added = probed(tmp_path, start)
    assert leaf_and_grad(added) == (True, True) and added.substitutions == (ADDED_BACKWARD,)
    cut = probed(tmp_path, start + "(w.detach() * torch.ones(2).requires_grad_()).sum().backward()")
    assert leaf_and_grad(cut) == (True, False) and cut.substitutions == ()


def test_changes_through_aliases_and_after_use_are_kept(tmp_path):
    program = """
        import torch
        h = torch.ones(2, requires_grad=True) * 2  # here
        loss = h.sum()
        box = {"it": h}
        box["it"].retain_grad()
        loss.backward()
    """
    assert leaf_and_grad(probed(tmp_path, program)) == (False, True)


def test_code_that_only_torch_calls_is_kept(tmp_path):
    program = """
        import torch
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a):
                ctx.save_for_backward(a)
                return a * a
            @staticmethod
            def backward(ctx, grad):
                torch.save(grad, "unrelated")
                return TWO * ctx.saved_tensors[0] * grad
        TWO = 2
        w = torch.ones(2, requires_grad=True)  # here
        Square.apply(w).sum().backward()
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (True, True) and "unrelated" not in result.slice.body


def test_project_files_join_the_slice(tmp_path):
    nets = """\
import torch
from . import sizes
WIDTH = 2
print("unrelated")
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(WIDTH, sizes.WIDTH)).cuda()
    def unrelated(self):
        return 1
if __name__ == "__main__":
    WIDTH = 9
"""
    files = {"__init__.py": "from .nets import *", "nets.py": nets, "sizes.py": "WIDTH = 3"}
    write(tmp_path, {f"pkg/{name}": text for name, text in files.items()})
    program = """
        from pkg import Net as Model
        WIDTH = 4
        w = Model().scale.expand(WIDTH, -1, -1)  # here
    """
    result = probed(tmp_path, program)
    assert result.tensor["shape"] == [4, 2, 3] and "unrelated" not in result.slice.body


def test_notebook_cells(tmp_path):
    first, last = LOST_LEAF.split("(w * w)")
    cells = notebook("%matplotlib inline\n" + first, None, "!ls\n(w * w)" + last)
    result = run(sliced(tmp_path, cells, name="main.ipynb"))
    assert leaf_and_grad(result) == (False, False) and "cell 1, line 4" in result.slice.script


def test_the_shown_slice_runs_by_itself(tmp_path):
    program = LOST_LEAF.replace("(w * w)", "torch.load('net.pt').cuda()(w)")
    ran = oracle.run(sliced(tmp_path, program).script)
    assert (ran.error, ran.stdout) == (None, "is_leaf: False requires_grad: True has_grad: False\n")


@pytest.mark.parametrize(
    ("text", "name"), [("w.grad", "w"), ("grad)", "w"), ("w * w", "w"), ("* w", "w * w")]
)
def test_what_a_column_means(tmp_path, text, name):
    (tmp_path / "main.py").write_text(LOST_LEAF)
    report = report_on(tmp_path / "main.py")
    assert slice_at(report, LOST_LEAF.index(text), False).name == name
    assert target_at(report, 0) is None


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("if len(sys.argv) > 5:\n    w = torch.ones(1)  # here", "never reached"),
        ("w = eval('1')  # here", "no tensor"),
        ("n = 1 +* 2\nw = torch.ones(n)  # here", "line 2, which is not Python"),
        ("def f():\n    def g():\n        w = torch.ones(1)  # here", "inside another function"),
    ],
)
def test_it_never_guesses(tmp_path, lines, reason):
    result = probed(tmp_path, f"import sys, torch\n{lines}\n")
    assert (result.status, result.tensor) == ("inconclusive", None) and reason in result.reason


def test_a_contradiction_is_pointed_out(tmp_path):
    program = """
        import torch
        w = torch.ones(2, requires_grad=True)
        h = w * 2  # here
    """
    piece = sliced(tmp_path, program)
    piece.static["leaf"] = True
    assert "expected `is_leaf` to be True" in run(piece).contradiction
