"""Checking and fixing small programs, for the tests."""

import re
from pathlib import Path
from textwrap import dedent

from torchleaf.analysis.resolver import Isolated
from torchleaf.check.report import examine
from torchleaf.project.settings import Settings
from torchleaf.source.text import Source
from torchleaf.views.actions import fix_all

PROGRAMS = Path(__file__).parent / "programs"
PRELUDE = """\
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""
MARKER = re.compile(r"[ \t]*# (cause symptom|cause|symptom)[ \t]*$", re.MULTILINE)


def program(body):
    return PRELUDE + dedent(body).lstrip("\n")


def report(text, settings=None):
    return examine(Source("program.py", text), settings or Settings(), Isolated(), observe=True)


def alarms(text):
    return [finding for finding in report(text).findings if finding.severity != "hint"]


def fixed(text, unsafe=False, settings=None):
    return fix_all(report(text, settings), unsafe).source.text


def learners(ran):
    """The tensors that got a gradient in a run."""
    return {name for name, one in ran.tensors.items() if one.has_grad}
