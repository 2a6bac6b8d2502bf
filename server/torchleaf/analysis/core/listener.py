"""What the machine tells someone who follows its run step by step, as the probe's tracer does."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Protocol

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.values import Obj, Value


class Listener(Protocol):
    """Each method in -ing comes before the act, and the others come after it."""

    def entering(self) -> AbstractContextManager[None]:
        """Around the run of code that nothing calls."""

    def running_block(self) -> AbstractContextManager[None]: ...

    def running(self, node: ast.stmt) -> None: ...

    def evaluating(self, node: ast.expr) -> None: ...

    def evaluated(self, node: ast.expr, value: Value) -> None: ...

    def binding(self, node: Node, value: Value) -> None: ...

    def calling(self, callee: Value, call: Call) -> None: ...

    def called(self, callee: Value, call: Call, result: Value) -> None: ...

    def getting(self, value: Value, name: str) -> None: ...

    def setting(self, target: Value, name: str, value: Value) -> None: ...

    def setting_item(self, target: Value) -> None: ...

    def recording(self, event: Event) -> None: ...

    def written(self, obj: Obj, key: Hashable) -> None:
        """Not for the writes that join two paths."""
