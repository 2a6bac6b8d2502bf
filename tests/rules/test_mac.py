"""Programs that pick `mps` are also checked as on a Mac. No Mac runs them here."""

import pytest

from tests import oracle
from tests.support import alarms, fixed, program

CHOICES = {
    "cuda first": """
if torch.cuda.is_available():
    device = torch.device("cuda")
elif torch.backends.mps.is_available():
    device = torch.device("mps")
else:
    device = torch.device("cpu")
""",
    "mps first": """
other = "cuda" if torch.cuda.is_available() else "cpu"
device = "mps" if torch.backends.mps.is_available() else other
""",
    "for old versions": """
def pick():
    if torch.cuda.is_available():
        return "cuda"
    if hasattr(torch.backends, "mps") and getattr(torch.backends, "mps", None) is not None:
        if torch.backends.mps.is_built() and torch.backends.mps.is_available():
            return "mps"
    return "cpu"
device = pick()
""",
}
NET = "net = nn.Linear(3, 1).to(device)\n"
ARGS = "import argparse\nargs = argparse.ArgumentParser().parse_args()\n"
GUARDED_MOVE = NET + "x = torch.ones(3)\nif torch.cuda.is_available():\n    x = x.cuda()\nnet(x)"

FIXES = {
    NET + "net(torch.ones(3).cuda())": "torch.ones(3).to(device)",
    NET + "net(torch.ones(3, device='cuda'))": "torch.ones(3, device=device)",
    "net = nn.Linear(3, 1).to('cuda')": ".to(device)",
    NET + "for x in torch.ones(4, 3).split(2):\n    net(x.cuda())": "x.to(device)",
    "x = torch.from_numpy(np.ones(3)).to(device)": "np.ones(3)).float().to(device)",
    "x = torch.tensor(np.ones(3), device=device)": "device=device, dtype=torch.float32)",
    "x = torch.ones(3, device=device).double()\ny = torch.ones_like(x).to(device)": ".float()",
    "x = torch.ones(3, dtype=torch.float64, device=device)": "dtype=torch.float32",
    "net = nn.Linear(3, 1).double().to(device)": "nn.Linear(3, 1).float().to(device)",
}
SILENT = [
    NET + "net(torch.ones(3).to(device))",
    "x = torch.from_numpy(np.ones(3)).to(device, torch.float32)",
    "x = torch.ones(3, device=device).cpu().double()",
    "x = torch.ones(3, device=device)\nif x.is_cuda:\n    x = x.double()",
    "x = torch.ones(3, device=device)\nif 'mps' not in str(device):\n    x = x.double()",
    "kind = torch.float32 if torch.backends.mps.is_available() else torch.float64\n"
    "x = torch.ones(3, device=device, dtype=kind)",
    ARGS + "x = torch.ones(3, device=device, dtype=torch.double if args.exact else torch.float)",
    ARGS + NET + "if args.cuda:\n    net.cuda()",
    NET + "def fast():\n    return net.cuda()\nif torch.cuda.is_available():\n    fast()",
    NET + "def for_cuda(x):\n    return x.cuda()",
    NET + "if torch.cuda.device_count() > 0:\n    net.cuda()",
    NET + "assert torch.cuda.is_available()\nnet.cuda()",
    NET + "try:\n    net.cuda()\nexcept Exception:\n    pass",
]


@pytest.mark.parametrize("choice", CHOICES)
def test_a_move_for_cuda_alone_is_a_mismatch(choice):
    [finding] = alarms(program(CHOICES[choice] + GUARDED_MOVE))
    assert (finding.rule, finding.severity) == ("device-mismatch", "warning")
    assert finding.message.startswith("on a Mac, `x` is on the CPU")


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("body", FIXES)
def test_cuda_and_float64_are_found_and_fixed(choice, body):
    text = program(CHOICES[choice] + body)
    [finding] = alarms(text)
    assert (finding.rule, finding.severity) == ("mps-unsupported", "warning")
    assert finding.message.startswith("on a Mac")
    cured = fixed(text, unsafe=True)
    assert FIXES[body] in cured.removeprefix(program(CHOICES[choice]))
    assert alarms(cured) == []


@pytest.mark.parametrize("body", FIXES)
def test_fixed_programs_run_with_cuda(body):
    assert oracle.run(fixed(program(CHOICES["cuda first"] + body), unsafe=True)).error is None


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("body", SILENT)
def test_silent(choice, body):
    assert alarms(program(CHOICES[choice] + body)) == []


@pytest.mark.parametrize("body", [GUARDED_MOVE, *FIXES])
def test_a_program_without_mps_is_not_for_a_mac(body):
    assert alarms(program(body)) == []


def test_a_mistake_on_every_gpu_is_reported_once():
    [finding] = alarms(program(CHOICES["cuda first"] + NET + "net(torch.ones(3))"))
    assert "`cuda:0`" in finding.message
    assert "Mac" not in finding.message
