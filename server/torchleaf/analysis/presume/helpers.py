"""Optimizers, scalers and their kin that cannot be seen, which are told by their names."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import duck
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.pytorch.scaling import scale


@duck("scale")
def _scale(call: Call) -> Value | None:
    is_scaler = len(call.args) == 2 and names.SCALER.search(names.receiver(call.m.node))
    return scale(call) if call.m.presumes and is_scaler else None
