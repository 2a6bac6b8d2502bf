"""Whether a project, or the scripts that use some code, ever mention a GPU."""

from __future__ import annotations

import ast
import re

from torchleaf.analysis.resolver import Resolver
from torchleaf.source.effects import effects_of
from torchleaf.source.errors import SourceError
from torchleaf.source.index import is_script, per_node
from torchleaf.source.notebook import Notebook
from torchleaf.source.syntax import LOOPS, is_prose
from torchleaf.source.text import Source

_WORD = re.compile(r"(?i)cuda|gpu|device|^mps$|accelerat|lightning|^Trainer$")
_NAME = re.compile(r"cuda(:\d*)?|mps|gpu|--(no.)?(cuda|gpu|device)\w*")


def mentions_gpu(source: Source) -> bool:
    try:
        return _mentions_gpu(source.parsed.tree)
    except SourceError:
        return False


@per_node
def _mentions_gpu(tree: ast.Module) -> bool:
    if any(map(_WORD.search, effects_of(tree).words)):
        return True
    values = (
        value
        for node in ast.walk(tree)
        if not is_prose(node)
        for value in ast.iter_child_nodes(node)
        if isinstance(value, ast.Constant)
    )
    return any(isinstance(one.value, str) and _NAME.fullmatch(one.value) for one in values)


def project_mentions_gpu(resolver: Resolver, source: Source) -> bool:
    if mentions_gpu(source):
        return True
    others = resolver.others(("cuda", "gpu", "device", "mps"))
    return others is None or any(map(mentions_gpu, others))


def is_program(source: Source) -> bool:
    """Whether it is there to be run, rather than imported."""
    body = source.parsed.tree.body
    does_work = any(
        isinstance(node, LOOPS) or "print" in effects_of(node).calls
        for node in body
        if not hasattr(node, "name")
    )
    return isinstance(source, Notebook) or is_script(source) or does_work
