"""timm's models."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import package_call
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.frameworks.prebuilt import image_model


@package_call("timm")
def _call(call: Call) -> Value | None:
    return image_model(call) if call.short_name == "create_model" else None
