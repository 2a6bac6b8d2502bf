"""What jedi's process is asked."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.project.environments.packages import Packages
from torchleaf.project.imports import SearchPath


class AboutName(NamedTuple):
    """What is this name in an installed package?"""

    packages: Packages
    dotted: str

    @property
    def key(self) -> object:
        return self

    def request(self) -> dict[str, object]:
        return {"dotted": self.dotted, "search": self.packages.path}


class AboutExpression(NamedTuple):
    """What is the type of the characters `start` up to `end` of this text?"""

    path: str
    text: str
    start: int
    end: int
    base: str
    """The folder that the module's dotted name starts from."""
    search: SearchPath

    @property
    def key(self) -> object:
        return self.path, self.text, self.start, self.end, self.search.folders

    def request(self) -> dict[str, object]:
        return self._asdict()


Question = AboutName | AboutExpression
