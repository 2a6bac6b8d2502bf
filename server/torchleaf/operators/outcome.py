"""The terms in which the interpreter asks what a torch call does, and is answered.

Everything here is hashable, so answers can be cached. None always means "not known".
"""

from __future__ import annotations

from enum import Enum
from typing import Literal, NamedTuple, TypeAlias


class Operand(NamedTuple):
    """A tensor argument."""

    dtype: str | None = None
    rank: int | None = None
    contiguous: bool | None = None


class Constant(NamedTuple):
    """A number, bool, string, None or Ellipsis. `kind` keeps 1, 1.0 and True apart in caches."""

    value: object
    kind: type


class DtypeName(NamedTuple):
    name: str
    """As torch prints it, without the prefix: "float32", "int64", "bool"."""


class Several(NamedTuple):
    """A list, tuple or `torch.Size`. Unless it is exact, `items` only shows what it may hold."""

    items: tuple[Argument, ...]
    exact: bool = True
    is_tuple: bool = False


class Vague(Enum):
    """An argument of which only the type is known, or nothing."""

    ANYTHING = "anything"
    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    SLICE = "slice"

    __hash__ = object.__hash__  # Enum's own is written in Python, and slows every cache.


Argument: TypeAlias = Operand | Constant | DtypeName | Several | Vague
Keywords: TypeAlias = tuple[tuple[str, Argument], ...]

Key: TypeAlias = int | str
"""Names an argument as it was passed: by position or keyword. A method's tensor is 0.
A layer's own parameters and buffers are "self". A key to a `Several` means each tensor in it."""

RESULT = "<result>"


class Result(NamedTuple):
    """One tensor that a call returns."""

    differentiable: bool | None
    """Whether it requires grad when a source does, while autograd is recording."""
    dtype: str | None
    rank: int | None
    contiguous: bool | None = None


class Group(NamedTuple):
    """A tuple of results. Unless it is exact, it has any number that are like its one item."""

    items: tuple[Result | Group | Vague, ...]
    exact: bool = True
    fields: tuple[str, ...] = ()


class Source(NamedTuple):
    """An argument that the gradient flows back to."""

    key: Key
    sure: bool = True
    saves: tuple[Key, ...] = ()
    """The tensors, `RESULT` among them, that backward surely needs unchanged if this argument
    requires grad."""
    frees: bool | None = None
    """Whether a second backward through this argument raises."""


class Outcome(NamedTuple):
    returns: Result | Group | Vague
    sources: tuple[Source, ...] = ()
    view: bool | None = False
    """Whether the results share memory and history with the first argument."""
    in_place: bool | None = False
    """Whether the first argument is overwritten, and returned."""
    returns_self: bool | None = False
    """Whether the first argument itself comes back, unchanged."""
    factory: Literal["default", "like"] | None = None
    """A factory makes a new leaf, on the default device or on that of its first argument."""
    random: bool = False
    same_device: tuple[Key, ...] = ()
    """Arguments that must be on one device, which is also that of the results."""
    cpu_scalars: bool = False
    """Whether a 0-dim CPU tensor is exempt from `same_device`."""


class Member(NamedTuple):
    """A parameter or buffer that a built-in layer registers."""

    name: str
    """As in `state_dict`, so dotted for a tensor of an inner layer."""
    is_parameter: bool
    dtype: str | None
    """"default" for the layer's `dtype=`, or else the default dtype."""
    rank: int | None
    present: bool | None = True
    """False where the attribute is None, such as `bias` with `bias=False`."""
    given: Key | None = None
    """The constructor argument that is stored as it is, such as a loss's `weight`."""


class Layer(NamedTuple):
    """A built-in layer, as built with particular arguments."""

    name: str
    members: tuple[Member, ...]
    complete: bool
    """Whether `members` lists every tensor that it can have."""
    settings: Keywords
    """Its constructor's arguments by name, defaults included."""
