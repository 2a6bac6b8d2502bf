"""The one way in which other files and installed packages reach the interpreter."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

from torchleaf.source.text import Source

Unanswered = Literal["pending", "timed out", "out of memory"]


class ProjectModule(NamedTuple):
    """A module or package of the user's own project."""

    key: str
    """The same for every import that reaches this module."""
    source: Source | None
    """None for a folder without `__init__.py`, or a file that cannot be read."""


class Typed(NamedTuple):
    """What is known of something that the interpreter does not follow."""

    kind: Literal["class", "function", "instance"]
    lineage: tuple[str, ...]
    """The class, then its bases in lookup order: of the class itself, of what the function
    returns, or of the instance. torch's classes have their public names, such as
    `torch.nn.Module` and `torch.Tensor`. Empty when it is not known."""


class Resolver(Protocol):
    """Each method gives None where it has no answer."""

    unanswered: set[Unanswered]
    """Why some of those may have an answer another time. A result may be stored only if empty."""

    def module(self, importer: Source, name: str, level: int) -> ProjectModule | None:
        """The project module that `from <level dots><name> import ...` reads in `importer`."""

    def submodule(self, package: ProjectModule, name: str) -> ProjectModule | None:
        """The module called `name` directly inside a package."""

    def installed(self, dotted: str) -> Typed | None:
        """What a name in an installed package is: `timm.create_model`, or `pkg.Class.member`."""

    def type_of(self, source: Source, node: ast.expr) -> Typed | None:
        """The type of an expression, from annotations, stubs and docstrings."""

    def others(self, *groups: Iterable[str]) -> list[Source] | None:
        """The project's files that hold a word of each group. None if there are too many."""

    def for_file(self, source: Source, *edited: Source) -> Resolver:
        """One for an analysis of `source`, in which these texts take the place of their files."""

    def interrupt(self) -> None:
        """Called before each block. It raises to abandon a run that is no longer wanted."""


class Isolated:
    """Knows nothing beyond the file being analysed."""

    def __init__(self) -> None:
        self.unanswered: set[Unanswered] = set()

    def module(self, importer: Source, name: str, level: int) -> ProjectModule | None:
        return None

    def submodule(self, package: ProjectModule, name: str) -> ProjectModule | None:
        return None

    def installed(self, dotted: str) -> Typed | None:
        return None

    def type_of(self, source: Source, node: ast.expr) -> Typed | None:
        return None

    def others(self, *groups: Iterable[str]) -> list[Source] | None:
        return []

    def for_file(self, source: Source, *edited: Source) -> Resolver:
        return self

    def interrupt(self) -> None:
        return None
