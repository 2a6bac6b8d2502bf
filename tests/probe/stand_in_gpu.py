"""A Python whose GPU is what the JSON file in its first argument says, each time that it is asked.

`gpus` is their number. `fault` is what starting CUDA raises, except on the GPU that `free` names.
With `works`, a simulation of its own plays the GPU, and `late` is what it raises on synchronising.
"""

import json
import os
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import torch
import torch._dynamo

DESCRIPTION = Path(sys.argv[1])


def machine():
    return json.loads(DESCRIPTION.read_text())


def raising(message):
    def fail(*args):
        raise RuntimeError(message)

    return fail


def is_available():
    now = machine()
    if now.get("works") or os.environ.get("CUDA_VISIBLE_DEVICES", "") == now.get("free"):
        from torchleaf.runtime.agent import simulation

        simulation.install(gpus=now["gpus"])
        if "late" in now:
            torch.cuda.synchronize = raising(now["late"])
        return True
    torch.cuda._lazy_init = raising(now.get("fault"))
    # NVML lists a GPU whatever the age of its driver.
    return not now.get("old") or "PYTORCH_NVML_BASED_CUDA_CHECK" in os.environ


torch.cuda.is_available = is_available
torch.cuda.device_count = lambda: machine()["gpus"]
exec(sys.argv[3])
