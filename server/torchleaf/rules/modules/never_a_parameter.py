from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchleaf.analysis.core.events import ModuleStored
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.results import Note
from torchleaf.rules.base.cures import Wrap
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.notes import TRAINED_BY_NAME, notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import code
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import FUNCTIONS, last_name

PAGE = """
A module makes and initialises a weight, but never wraps it in `nn.Parameter`.

## Why it matters

A plain tensor does not require grad, and is missing from `parameters()` and `state_dict()`. It
keeps its random values through training, and gets other ones when the model is built again to load
a checkpoint.

A tensor counts as a weight if a random initialiser of `torch.nn.init` fills it, or if it is random
and has a name such as `weight`. It does not count if the module updates it itself, or if it has a
name such as `noise`. To keep a random tensor fixed, store it with `register_buffer`.

## Example

```python
import torch
from torch import nn

class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.empty(8, 4)
        nn.init.xavier_uniform_(self.table)

    def forward(self, x):
        return x + self.table

assert list(Positions().parameters())
```

## Cure

```python
import torch
from torch import nn

class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.empty(8, 4))
        nn.init.xavier_uniform_(self.table)

    def forward(self, x):
        return x + self.table

assert list(Positions().parameters())
```

## Fix safety

The fix wraps the tensor in `nn.Parameter`. It is unsafe, because the tensor starts to learn and
adds a key to `state_dict`, so old checkpoints stop loading.
"""

_INITIALISER = re.compile(
    r"((xavier|kaiming|trunc)_)?(uniform|normal)_|(xavier|kaiming)_\w+|glorot"
)
_RANDOM = frozenset({"randn", "rand", "normal", "normal_", "uniform_"})
_WEIGHT = re.compile(
    r"(?i)(^|_)(weights?|bias|emb(ed(ding)?s?)?|token|keys|values|queries|prototypes|codebook)\d*$"
)
_FIXED = re.compile(
    r"(?i)nois[ey]|epsilon|random|fixed|frozen|constant|proj|fourier|hash|sketch|reservoir|echo"
    r"|feedback|mask|dummy|example|mock|fake|target|state|hidden|sample|(^|_)(eps|rand|test)"
    r"|(?-i:RFF|ESN|ELM)"
)
_SETS_UP = re.compile(r"init|reset_param")


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(ModuleStored):
        name, statement = event.name, statement_at(event.place)
        if not (event.in_init and name and isinstance(statement, ast.Assign)):
            continue
        tensors = event.tensor.values()
        if any(f.parameter is not False or f.requires_grad is not False for f in tensors):
            continue
        if _FIXED.search(name) or _FIXED.search(event.module.cls.name):
            continue
        sign = _sign_of_weight(event, statement, name)
        if sign is None:
            continue
        yield Mistake(
            event,
            f"{code(f'self.{name}')} will keep its random values, because it is a plain tensor "
            "and no Parameter",
            Label(event.place, "missing from `parameters()` and `state_dict()`"),
            [Label(sign, "it is initialised as a weight is")],
            notes=["if it is meant to stay fixed, store it with `register_buffer`"],
            cures=[Wrap(event.place, "Parameter")],
            presumes="it is meant to be learned",
            unless=[
                Note(f"{TRAINED_BY_NAME}{name}", ()),
                *notes("optimised, in a loss", [facts.tensor for facts in tensors]),
            ],
        )


def _sign_of_weight(event: ModuleStored, statement: ast.Assign, name: str) -> Place | None:
    """Where it is initialised, if the file reads it afterwards and does nothing else to it."""
    index = index_of(event.place.site.source)
    classes = {cls.node for cls in event.module.cls.lineage}
    sign, is_read = None, False
    if {"requires_grad", "requires_grad_"} & effects_of(statement).words:
        return None  # The author has decided.
    for call in (node for node in ast.walk(statement.value) if isinstance(node, ast.Call)):
        callee = last_name(call.func)
        is_named = callee in _RANDOM and _WEIGHT.search(name)
        if is_named or (_INITIALISER.fullmatch(callee) and "init" in effects_of(call.func).words):
            sign = event.place.at(call)
    for use in index.attributes(name):
        outer = list(index.ancestors(use))
        if use is event.place.node or (
            last_name(use.value) == "self" and classes.isdisjoint(outer)
        ):
            continue
        method = next((node.name for node in outer if isinstance(node, FUNCTIONS)), "")
        line = next(node for node in outer if isinstance(node, ast.stmt))
        user = _user(use, outer)
        callee = last_name(user.func) if isinstance(user, ast.Call) else ""
        if _INITIALISER.fullmatch(callee) and _SETS_UP.search(method):
            sign = event.place.at(line)
        elif _changes(use, user, line) or {"sin", "cos"} & effects_of(line).calls:
            return None  # Sines of a random projection are Fourier features.
        else:
            is_read |= not _SETS_UP.search(method)
    return sign if is_read else None


def _user(use: ast.AST, outer: list[ast.AST]) -> ast.AST:
    """What holds `self.w`, `self.w.data`, `self.w[i]` or a method of these."""
    for node in outer:
        if getattr(node, "value", None) is not use or isinstance(node, ast.stmt):
            return node
        use = node
    return use


def _changes(use: ast.Attribute, user: ast.AST, line: ast.stmt) -> bool:
    """Whether the program updates the tensor by hand, or sees to its training in another way."""
    targets = [*getattr(line, "targets", ()), getattr(line, "target", None)]
    is_written = any(target and use in ast.walk(target) for target in targets)
    is_call = isinstance(user, ast.Call)
    is_in_place = is_call and last_name(getattr(user, "func", user)).endswith("_")
    words = {"Parameter", "register_buffer", "requires_grad", "grad"}
    words |= {"detach"} if last_name(use.value) == "self" else set()
    is_handed = isinstance(line, ast.Expr) and is_call
    return is_written or is_in_place or is_handed or bool(words & effects_of(user).words)


RULE = Rule("never-a-parameter", PAGE, "warning", check, rank=1)
