"""Where the simulated GPUs differ from real ones on purpose: refusals, and running without data."""

from pathlib import Path

import pytest

from tests import oracle

START = "import io, torch, torch.nn as nn\nx = torch.ones(2, 2).cuda()\n"


@pytest.mark.parametrize(
    "code",
    [
        "torch.cuda.CUDAGraph()",
        "torch.cuda.cudart()",
        "torch.cuda.utilization()",
        "vars(torch._C).pop('_cuda_set_sync_debug_mode', None)\n"  # As a CPU build lacks it.
        "torch.cuda.set_sync_debug_mode(1)",
        "torch.cuda.current_stream().cuda_stream",
        "torch.distributed.init_process_group('nccl')",
        "nn.parallel.DistributedDataParallel(nn.Linear(2, 2).cuda())",
        "torch.export.export(nn.Linear(2, 2).cuda(), (x,))",
        "torch.nested.nested_tensor([x, x], layout=torch.jagged)",
        "torch.masked.masked_tensor(x, x > 0)",
        "torch.utils.dlpack.to_dlpack(x)",
        "x.__cuda_array_interface__",
        "torch.multiprocessing.SimpleQueue().put(x)",
    ],
)
def test_what_is_not_modelled_says_so(code: str) -> None:
    ran = oracle.run(START + code)
    assert "simulated GPUs do not model" in str(ran.error)


def test_installing_again_changes_nothing() -> None:
    ran = oracle.run(
        "from torchleaf.runtime.agent.simulation import install\n"
        f"install()\n{START}install(data=False)"
    )
    assert ran.tensors["x"].values == [1, 1, 1, 1]
    assert ran.error == "RuntimeError: the simulated GPUs are already installed with data=True"


def test_seven_billion_parameters_train_in_under_a_gigabyte() -> None:
    ran = oracle.run(
        """
import resource, sys, torch, torch.nn as nn
layers = [nn.TransformerEncoderLayer(8192, 32, 65536) for _ in range(5)]
model = nn.Sequential(nn.Embedding(32000, 8192), *layers, nn.Linear(8192, 32000)).cuda()
optimizer = torch.optim.Adam(model.parameters())
tokens = torch.randint(32000, (128,)).cuda()
for _ in range(2):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens), tokens).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
RESULT = sum(p.numel() for p in model.parameters()), peak
""",
        data=False,
    )
    assert ran.ok, ran.error
    parameters, peak = ran.result
    assert parameters > 7e9
    assert peak < 1e9
    weight = ran.tensors["model.0.weight"]
    assert (weight.device, weight.is_leaf, weight.has_grad) == ("cuda:0", True, True)


def test_without_data_autograd_and_devices_still_hold() -> None:
    ran = oracle.run(
        START
        + """
leaf = torch.tensor([1.0, 2.0], requires_grad=True)
moved = leaf.cuda()
(moved * x.new_tensor([3.0])).sum().backward()
steps, on_meta = torch.arange(3).cuda(), x.to("meta")
print(x, f"{leaf.grad}")
moved + leaf
""",
        data=False,
    )
    leaf, moved = ran.tensors["leaf"], ran.tensors["moved"]
    assert (leaf.device, leaf.has_grad, leaf.values) == ("cpu", True, None)
    assert (moved.device, moved.has_grad, moved.is_leaf) == ("cuda:0", False, False)
    assert ran.tensors["steps"].values == [0, 1, 2]
    assert ran.tensors["on_meta"].device == "meta"
    assert ran.stdout == "tensor(..., size=(2, 2), device='cuda:0') tensor(..., size=(2,))\n"
    assert "cuda:0 and cpu" in str(ran.error)


@pytest.mark.parametrize(
    "code",
    [
        "x.sum().item()",
        "bool(x.sum() > 0)",
        "x.cpu().numpy()",
        "x.tolist()",
        "x[x > 0]",
        "torch.save(x, io.BytesIO())",
        "total = torch.tensor(0.0).cuda(); total += x.sum(); total.item()",
    ],
)
def test_without_data_no_value_is_made_up(code: str) -> None:
    assert "needs values" in str(oracle.run(START + code, data=False).error)


def test_without_data_a_checkpoint_loads(tmp_path: Path) -> None:
    path = str(tmp_path / "weights.pt")
    assert oracle.run(f"{START}torch.save(x, {path!r})").ok
    loaded = oracle.run(f"{START}y = torch.load({path!r})", data=False).tensors["y"]
    assert (loaded.device, loaded.shape, loaded.values) == ("cuda:0", (2, 2), None)


def test_labels_neither_outlive_their_tensors_nor_keep_them_alive() -> None:
    ran = oracle.run(
        START
        + """
from torch.multiprocessing.reductions import StorageWeakRef
dropped = StorageWeakRef((x + 1).untyped_storage())
devices = {((x + 1).device.type, torch.Tensor(2, 2).device.type) for _ in range(1500)}
RESULT = list(devices), dropped.expired()
"""
    )
    assert ran.result == [[["cuda", "cpu"]], True]
    assert ran.tensors["x"].device == "cuda:0"
