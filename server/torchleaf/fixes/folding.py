"""Folding a chain of moves and casts into the factory call that starts it."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.pytorch.moves import CASTS
from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, NotApplicable, argument, method_call
from torchleaf.operators.calls import factory_keywords
from torchleaf.operators.dtypes import NAMES

# For the others, making the values in another dtype gives other values than casting them does.
_EXACT_IN_ANY_DTYPE = ("zeros", "ones", "eye", "empty")


class Factory(NamedTuple):
    call: ast.Call
    name: str
    facts: Facts

    @property
    def is_random(self) -> bool:
        return is_random(self.name)

    @property
    def is_exact(self) -> bool:
        return self.name.removeprefix("new_").removesuffix("_like") in _EXACT_IN_ANY_DTYPE


def is_random(name: str) -> bool:
    return name.startswith("rand") or name == "normal"


def takes_keywords(name: str, call: ast.Call) -> bool:
    """Whether `device`, `dtype` and `requires_grad` may all be given to this call."""
    keywords = factory_keywords(f"torch.{name}") or factory_keywords(f"Tensor.{name}")
    given = {keyword.arg for keyword in call.keywords}
    # `normal` takes them only in its form with a size.
    # Pinned memory and `out` tie the result to a device.
    return (
        len(keywords) == 3
        and given.isdisjoint((None, "pin_memory", "out"))
        and (name != "normal" or len(call.args) == 3)
    )


def factory_behind(facts: Facts) -> Factory:
    """The factory call from which moves, casts and `Variable` alone led to a tensor."""
    while (step := facts.step) and (step.kind in ("move", "cast") or step.name == "Variable"):
        facts = common(step.inputs[0].facts)
    call = step.place.node if step and step.kind == "factory" else None
    if step is None or not isinstance(call, ast.Call) or not takes_keywords(step.name, call):
        raise NotApplicable
    return Factory(call, step.name, facts)


class Folding:
    """The keywords that a chain comes to. It is read from its end, so the last move wins."""

    def __init__(self, editor: Editor, factory: Factory) -> None:
        self.editor = editor
        self.factory = factory
        self.keywords: dict[str, str] = {}

    def peel(self, node: ast.expr, until: ast.expr) -> None:
        while node is not until:
            node = self._take(node)

    def _take(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call):
            raise NotApplicable
        receiver, name = method_call(node) or (None, "")
        if receiver is not None and name == "requires_grad_":
            self._flag(argument(node, 0, "requires_grad"))
        elif receiver is not None and name == "to":
            self._to(node)
        elif receiver is not None and name in ("cuda", "cpu"):
            self.keywords.setdefault("device", self._named_device(name, node))
        elif receiver is not None and name in CASTS and not node.args and not node.keywords:
            self.keywords.setdefault("dtype", CASTS[name])
        elif (data := argument(node, 0, "data")) and self._is_variable(node):
            self._flag(argument(node, 1, "requires_grad"))
            return data
        else:
            raise NotApplicable
        return receiver

    def _is_variable(self, node: ast.Call) -> bool:
        """The analysis has shown that only moves and `Variable` lie on the way to the factory."""
        return {keyword.arg for keyword in node.keywords} <= {"data", "requires_grad"} and (
            argument(node, 1, "requires_grad") is not None
        )

    def _flag(self, value: ast.expr | None) -> None:
        self.keywords.setdefault("requires_grad", self.editor.text(value) if value else "True")

    def _named_device(self, kind: str, call: ast.Call) -> str:
        index = argument(call, 0, "device")
        if len(call.args) + len(call.keywords) > (index is not None):
            raise NotApplicable
        quote = self.editor.quote
        if index is None:
            return f"{quote}{kind}{quote}"
        if isinstance(index, ast.Constant) and type(index.value) is int:
            return f"{quote}{kind}:{index.value}{quote}"
        raise NotApplicable

    def _to(self, call: ast.Call) -> None:
        given = [(keyword.arg, keyword.value) for keyword in call.keywords]
        given += [("dtype" if _looks_like_dtype(arg) else "device", arg) for arg in call.args]
        names = [name for name, _ in given]
        if not set(names) <= {"device", "dtype"} or len(set(names)) < len(names):
            raise NotApplicable
        for name, value in given:
            self.keywords.setdefault(name or "", self.editor.text(value))

    def moved(self) -> list[str]:
        return [name for name in ("dtype", "device", "requires_grad") if name in self.keywords]

    def call(self, result: Facts) -> tuple[str, bool]:
        """The new factory call, and whether it gives the same values."""
        factory, keywords = self.factory, self.keywords
        if result.dtype is not None and result.dtype == factory.facts.dtype:
            keywords.pop("dtype", None)
        elif "dtype" in keywords and not factory.is_random and not factory.is_exact:
            raise NotApplicable
        if keywords.get("dtype") in NAMES.values():
            keywords["dtype"] = f"{self.editor.torch()}.{keywords['dtype']}"
        redraws = factory.is_random and not keywords.keys().isdisjoint(("device", "dtype"))
        # A generator belongs to one device.
        if redraws and (
            argument(factory.call, None, "generator") or factory.name.endswith("_like")
        ):
            raise NotApplicable
        order = self.moved()
        if not order:
            raise NotApplicable
        for name, test in (("device", needs.is_device), ("dtype", needs.is_dtype)):
            if name in keywords and not _is_literal(keywords[name]):
                self.editor.needs(keywords[name], test)
        text = self.editor.text(factory.call)
        return self.editor.with_keywords(
            text, **{name: keywords[name] for name in order}
        ), not redraws


def _looks_like_dtype(node: ast.expr) -> bool:
    name = str(getattr(node, "attr", None) or getattr(node, "id", ""))
    return name in NAMES or "dtype" in name.lower()


def _is_literal(code: str) -> bool:
    return code.startswith(("'", '"', "torch.")) or code.isdigit()
