"""The tables through which the machine reaches the modules that implement Python and torch."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree
from torchleaf.analysis.core.values import Class, Function, Instance, Stream, Unknown, Value

if TYPE_CHECKING:
    from torchleaf.analysis.core.machine import Machine

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
G = TypeVar("G", bound=Callable[..., Any])


class Table(dict[object, F], Generic[F]):
    """Used as a decorator, it files a function under some keys."""

    def __call__(self, *keys: object) -> Callable[[G], G]:
        def register(function: G) -> G:
            self.update(dict.fromkeys(keys, cast(F, function)))
            return function

        return register


class Hook(Generic[P, R]):
    """One function that an outer layer supplies, by decorating it with `supply`."""

    run: Callable[P, R]

    def supply(self, function: Callable[P, R]) -> Callable[P, R]:
        self.run = function
        return function


# By the type of the syntax node.
expression: Table[Callable[[Machine, Any], Value]] = Table()
statement: Table[Callable[[Machine, Any], None]] = Table()

# By the type of the value.
getter: Table[Callable[[Machine, Any, str], Value]] = Table()
setter: Table[Callable[[Machine, Any, str, Value], None]] = Table()
item_getter: Table[Callable[[Machine, Any, Value], Value]] = Table()
item_setter: Table[Callable[[Machine, Any, Value, Value], None]] = Table()
iterator: Table[Callable[[Machine, Any], Stream]] = Table()
caller: Table[Callable[[Any, Call], Value]] = Table()

# By full name: "torch.randn", "builtins.len", or for a method "Tensor.to", "list.append" and
# "torch.nn.Module.cuda". A method gets its receiver as the first argument.
native: Table[Callable[[Call], Value]] = Table()
native_property: Table[Callable[[Machine, Any], Value]] = Table()

# By the name of a package: these answer, or decline with None, for names with no entry above.
package_call: Table[Callable[[Call], Value | None]] = Table()
package_value: Table[Callable[[Machine, str], Value | None]] = Table()
package_class: Table[Callable[[Machine, str], Class | None]] = Table()

# By the name of a base class, for a method that nothing in the file calls. It sets the modes under
# which the framework does, and gives those of the first arguments that are known.
framework_hook: Table[Callable[[Machine, Function], list[Value]]] = Table()

# By the name of a method, for a receiver of unknown type.
duck: Table[Callable[[Call], Value | None]] = Table()

# For a receiver of unknown type too. The attribute's or method's name is the call's.
duck_store: Hook[[Call], Value | None] = Hook()
duck_method: Hook[[Call], Value | None] = Hook()
duck_item: Hook[[Call], Value | None] = Hook()
duck_set_item: Hook[[Call], Value | None] = Hook()

may_run: Hook[[Machine, ast.stmt], bool] = Hook()
"""Asked before each statement. One that may not run is skipped."""
presume_call: Hook[[Value, Call, Callable[[], Value]], Value] = Hook()
"""Runs a call that is not followed, given as the last argument, and presumes its result."""
presume_part: Hook[[Machine, Unknown, Unknown, Hashable], None] = Hook()
"""For a new attribute or item of an unknown value, with its name or index."""
presume_argument: Hook[[Machine, Unknown, ast.arg], None] = Hook()
presume_caller: Hook[[Machine], None] = Hook()
"""Once a function that nothing calls has its arguments."""
presume_move: Hook[[Call], Value | None] = Hook()
"""Moves or casts an unknown value in place, if that is a module."""
presume_layer: Hook[[Machine, Instance, Value], None] = Hook()
"""For what a container of modules is given."""
presume_branch: Hook[[ast.expr, Tree[bool]], None] = Hook()
"""For a test whose answer is not known."""
presume_copy: Hook[[Machine, str, ast.expr, Value], None] = Hook()
"""A variable's value is given another name, which may say that it is taken for a copy."""
presume_loop: Hook[[Machine, ast.For, Value, Stream], Stream] = Hook()

operator_call: Hook[[Call], Value] = Hook()
named_tuple: Hook[[Call], Value] = Hook()
other_context: Hook[[Machine, Value], Value] = Hook()
module_built: Hook[[Machine, Instance], None] = Hook()
module_store: Hook[[Machine, Instance, str | None, Value], None] = Hook()
"""The attribute's name is None if it is not known."""
