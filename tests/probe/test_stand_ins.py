"""What takes the place of data, checkpoints, missing packages and unknown arguments."""

import pytest

from tests.probe.probing import leaf_and_grad, probed, sliced
from torchleaf.runtime.errors import ProbeError

TRAINING = """
    import torch
    from torch import nn
    from torchvision import datasets
    def train(net, loader, optimizer):
        for step, (images, labels) in enumerate(loader):
            images = images.cuda()
            out = net(images)
            nn.functional.cross_entropy(out, labels.cuda()).backward()
            optimizer.step()
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 10)).cuda()
    net.load_state_dict(torch.load("net.pt"))
    loader = torch.utils.data.DataLoader(datasets.MNIST("data", download=True))
    train(net, loader, torch.optim.SGD(net.parameters(), lr=0.1))
"""
UNCALLED = """
    import torch
    class Net(torch.nn.Module):
        def __init__(self, width, name="net"):
            super().__init__()
            self.first = torch.nn.Linear(5, width)
        def forward(self, x):
            hidden = self.first(x)
            doubled = x * 2
"""


def at(program, text):
    return program.replace(text, f"{text}  # here")


def test_a_dataset_and_a_checkpoint(tmp_path):
    result = probed(tmp_path, at(TRAINING, "net(images)"))
    assert leaf_and_grad(result) == (False, False) and result.tensor["shape"] is None
    listed = "\n".join(result.substitutions)
    for part in ("shape [2, 1, 28, 28]", "shape [2] and dtype int64", "net.pt'))` is left out"):
        assert part in listed
    assert "MNIST" not in result.slice.body and "load" not in result.slice.body.replace(
        "loader", ""
    )


@pytest.mark.parametrize(
    "program", [at(TRAINING, "images.cuda()"), at(UNCALLED, "x * 2"), at(UNCALLED, "(self, x):")]
)
def test_facts_of_a_stand_in_are_not_observed(tmp_path, program):
    result = probed(tmp_path, program)
    assert (result.status, result.tensor) == ("inconclusive", None)
    assert "depends on the stand-ins" in result.reason


def test_a_method_that_nothing_calls(tmp_path):
    result = probed(tmp_path, at(UNCALLED, "self.first(x)"))
    assert leaf_and_grad(result) == (False, False)
    assert "`x` is replaced by a stand-in CPU tensor of shape [2, 5]" in str(result.substitutions)


def test_a_given_input(tmp_path):
    program = at(UNCALLED, "self.first(x)").replace("5, width", "5, 4")
    assert probed(tmp_path, program, "x=7,3,5:float32").tensor["shape"] == [7, 3, 4]
    misfit = probed(tmp_path, program, "x=6:float32")
    assert misfit.status == "inconclusive" and "--input" in misfit.reason


@pytest.mark.parametrize("text", ["x", "x=2;3", "x=2:floaty", "other=2:float32"])
def test_a_wrong_input(tmp_path, text):
    with pytest.raises(ProbeError, match=text.partition("=")[0]):
        sliced(tmp_path, at(UNCALLED, "self.first(x)"), text)


@pytest.mark.parametrize(("move", "expected"), [(".cuda()", (False, False)), ("", (True, None))])
def test_a_model_that_is_an_argument(tmp_path, move, expected):
    """Whether a gradient comes back through a model that is not there cannot be known."""
    program = f"""
        import torch
        def attack(model, x, labels):
            x = x.detach().requires_grad_(){move}  # here
            torch.nn.functional.cross_entropy(model(x), labels).backward()
    """
    assert leaf_and_grad(probed(tmp_path, program)) == expected


def test_an_array_from_a_file(tmp_path):
    program = """
        import pandas, torch
        table = pandas.read_csv("data.csv")
        x = torch.tensor(table.values, dtype=torch.float32, requires_grad=True).cuda()  # here
        torch.nn.Linear(12, 1).cuda()(x).sum().backward()
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (False, False) and "[2, 12]" in result.substitutions[0]


def test_a_pretrained_model_under_data_parallel(tmp_path):
    program = """
        import torch, torchvision
        net = torchvision.models.resnet18(weights="DEFAULT")
        net.fc = torch.nn.Linear(net.fc.in_features, 3)
        net = torch.nn.DataParallel(net).cuda()
        shifted = net.module.fc.bias + 1
        del net.module.fc.bias
        net.module.fc.bias = shifted
        out = net(torch.rand(4, 3, 8, 8).cuda())  # here
    """
    result = probed(tmp_path, program)
    assert result.status == "raised", result.slice.body
    assert "replica 1" in result.error and "same device" in result.error


def test_a_language_model_and_its_tokens(tmp_path):
    program = """
        import torch
        from transformers import AutoModel, AutoTokenizer
        tokens = AutoTokenizer.from_pretrained("bert")("text", return_tensors="pt").to("cuda")
        bert = AutoModel.from_pretrained("bert").cuda()
        scale = torch.ones(1, requires_grad=True, device="cuda")  # here
        (bert(**tokens).last_hidden_state * scale).sum().backward()
    """
    assert leaf_and_grad(probed(tmp_path, program)) == (True, True)


def test_settings_and_a_dataset_class_that_read_files(tmp_path):
    program = """
        import json, os, torch
        with open("settings.json") as file:
            settings = json.load(file)
        class Files(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return {"x": torch.load(os.listdir()[index])}
        layer = torch.nn.Linear(settings["width"], 3).to(settings["device"])
        scale = torch.ones(3, requires_grad=True).to(settings["device"])  # here
        for batch in torch.utils.data.DataLoader(Files()):
            (layer(batch["x"].cuda()) * scale).sum().backward()
    """
    result = probed(tmp_path, program)
    assert leaf_and_grad(result) == (False, False) and "Files" not in result.slice.body
