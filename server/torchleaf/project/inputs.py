"""What an analysis asked of the world outside its file, so that a later run can ask again.

A result still holds if every question gets the same answer.
"""

from __future__ import annotations

import hashlib
from typing import Literal

Kind = Literal["path", "text", "version", "search", "location", "uses torch", "settings"]
"""What a question asks of its subject.

    path        Is it a file, a folder or missing, and where does it link to?
    text        What is the digest of this file?
    version     What are the size and time of this file of an installed package?
    search      Which of the project's files hold these words?
    location    Where is this package installed?
    uses torch  Is this installed package worth jedi's time?
    settings    Which settings apply at this path?
"""


class Inputs(dict[Kind, dict[str, str]]):
    """The answers, by kind and subject."""

    def note(self, kind: Kind, subject: str, answer: str) -> None:
        """If an answer changes during an analysis, the first stays, and no later run matches it."""
        self.setdefault(kind, {}).setdefault(subject, answer)

    def add(self, others: Inputs) -> None:
        for kind, answers in others.items():
            self[kind] = answers | self.get(kind, {})


def digest(data: bytes | str) -> str:
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:32]
