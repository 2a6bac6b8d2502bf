"""Making the tensor that the program uses a leaf."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.pytorch.moves import CASTS
from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, NotApplicable, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.folding import Folding, factory_behind
from torchleaf.fixes.fragments import flag_call
from torchleaf.fixes.ownership import is_fresh, rebinds
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.operators.calls import is_operator
from torchleaf.rules.base.chains import Chain
from torchleaf.rules.base.cures import MakeLeaf
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.wording import code
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import are_alike, bound_names
from torchleaf.source.text import Edit

_HOLDERS = ast.Tuple, ast.List, ast.IfExp
_EXITS = {ast.Return, ast.Raise, ast.Continue, ast.Break}
_STORES = ("setattr", "register_parameter")
_BROADCASTS = {"expand", "expand_as", "broadcast_to"}
_PERMUTATIONS = {"permute", "transpose", "t", "T", "mT", "movedim", "moveaxis", "swapaxes"}


def _end(edit: Editor) -> ast.expr:
    if not isinstance(edit.node, ast.expr):
        raise NotApplicable
    return edit.node


def _unflagged(edit: Editor, leaf: Facts) -> tuple[str, str | None, bool]:
    """The code that makes the leaf, without asking for grad.

    Also the flag's value, and whether all other tensors stay as they were.
    """
    node = leaf.flagged.node if leaf.flagged else None
    if not isinstance(node, ast.Call) or leaf.step is None:
        raise NotApplicable
    if call := method_call(node, "requires_grad_"):
        data, flag = call[0], argument(node, 0, "requires_grad")
        is_alone = is_fresh(leaf, data) or rebinds(edit, data)
        text = edit.text(data) if is_alone else edit.then(edit.text(data), "detach()")
        if not is_alone:
            edit.needs(edit.text(data), needs.is_tensor)  # A module has no `detach`.
        return edit.primary(text), edit.text(flag) if flag else None, is_alone
    if leaf.step.name == "Variable" and (inner := argument(node, 0, "data")):
        facts, flag = common(leaf.step.inputs[0].facts), argument(node, 1, "requires_grad")
        is_plain = facts.requires_grad is False and is_fresh(facts, inner)
        text = edit.text(inner) if is_plain else edit.then(edit.text(inner), "detach()")
        return edit.primary(text), edit.text(flag) if flag else None, True
    if (flag := argument(node, None, "requires_grad")) is None:
        raise NotApplicable
    return edit.with_keywords(edit.text(node), requires_grad=None), edit.text(flag), True


def _copies(cure: MakeLeaf) -> list[str]:
    """An optimizer cannot step on elements that share memory, nor LBFGS on permuted ones."""
    names = {step.name for step in cure.chain.steps}
    if names & _BROADCASTS:
        return ["clone()"]
    return ["contiguous()"] if cure.is_dense and names & _PERMUTATIONS else []


def _flagged_at_end(edit: Editor, cure: MakeLeaf, text: str, flag: str | None) -> str:
    return edit.then(text, *_copies(cure), flag_call(flag))


def _maker(edit: Editor, chain: Chain) -> tuple[Editor, ast.expr]:
    """For `x = leaf` ... `x.to(d)` in one run of a function: the first statement's editor, and
    the second `x`."""
    if chain.leaf.flagged is None or chain.leaf.flagged.site is not edit.place.site:
        raise NotApplicable
    first = Editor(chain.leaf.flagged)
    _, name, value = first.assignment
    uses = _uses(name, [_end(edit)])
    if value is not first.node or len(uses) != 1:
        raise NotApplicable
    return first, uses[0]


def _uses(variable: ast.expr, nodes: Iterable[ast.AST]) -> list[ast.expr]:
    parts = (part for node in nodes for part in ast.walk(node))
    named = (part for part in parts if isinstance(part, ast.Name | ast.Attribute))
    return [part for part in named if are_alike(part, variable)]


def _earlier(edit: Editor, chain: Chain) -> tuple[Editor, ast.expr]:
    """The same, in one block, where nothing else uses the leaf."""
    first, use = _maker(edit, chain)
    start, name, _ = first.assignment
    if _uses(name, edit.between(start, edit.statement)) or _outlives(edit, name):
        raise NotApplicable
    return first, use


def _outlives(edit: Editor, name: ast.expr) -> bool:
    """Whether the leaf's name may be read after the statement that copies it."""
    if any(are_alike(target, name) for target in getattr(edit.statement, "targets", ())):
        return False
    function = edit.place.site.function
    is_local = isinstance(name, ast.Name) and function and name.id not in effects_of(function).outer
    return not (function and is_local) or len(_uses(name, [function])) > 2


def _only_computes(name: str) -> bool:
    is_torch = any(is_operator(f"{owner}.{name}") for owner in ("torch", "Tensor"))
    return is_torch or name in ("Variable", "print", "len", "tensor", "to", "cuda", *CASTS)


@rewrites(MakeLeaf)
def _keep_leaf(cure: MakeLeaf, edit: Editor) -> Fix | None:
    """For `x = (x - mean) / std` after the flag, where the gradient of the first `x` is meant."""
    statement, target, value = edit.assignment
    if cure.read is None or cure.read.site is not edit.place.site or value is not edit.node:
        return None
    name = f"{edit.text(target)}_scaled"
    if not isinstance(target, ast.Name) or name in file_effects(edit.source).words:
        return None
    between = edit.between(statement, edit.sibling(cure.read.node))
    title = f"Keep {code(target.id)} the leaf (gives the gradient before the scaling)"
    return edit.fix(title, *edit.renamed(target, name, between), safe=False, preview="")


@rewrites(MakeLeaf)
def _fold(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    if not chain.links or not chain.only_moves or chain.leaf.parameter:
        return None
    factory = factory_behind(chain.leaf)
    folding, removal = Folding(edit, factory), list[Edit]()
    whole, is_same_place = _end(edit), True
    if not cure.at_once:
        first, name = _maker(edit, chain)
        folding.peel(whole, name)
        start = first.assignment[0]
        later = edit.between(start, edit.statement)
        others = effects_of(whole).variables.keys() - effects_of(name).variables.keys()
        if others & set(bound_names(start, *later)):
            return None  # The device is chosen after the tensor is made.
        between = effects_of(ast.Module(later, []))
        if between.kinds & _EXITS or between.changed & effects_of(whole).words:
            return None  # A run may leave before the move, or the device is set on the way.
        # Any other call may choose the current GPU, and any other use now meets the moved leaf.
        is_shared = _uses(name, later) or _outlives(edit, name)
        is_same_place = all(map(_only_computes, between.calls)) and not is_shared
        whole, removal = _end(first), [edit.replace_value(whole, edit.text(name))]
    folding.peel(whole, factory.call)
    text, same_values = folding.call(chain.links[-1])
    *rest, last = [f"`{name}=`" for name in folding.moved()]
    title = f"Move {', '.join(rest)}{' and ' * bool(rest)}{last} into the `{factory.name}` call"
    title += "" if same_values else " (draws other random values)"
    fix = edit.fix(title, *removal, edit.replace(whole, text), safe=same_values and is_same_place)
    return replace(fix, leaf=chain.links[-1])


@rewrites(MakeLeaf)
def _flag_last(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    if chain.leaf.parameter or chain.leaf.flagged is None:
        return None
    made, edits = chain.leaf.flagged.node, []
    if cure.at_once:
        bare, flag, is_safe = _unflagged(edit, chain.leaf)
        text = edit.text_with(edit.node, made, bare)
    elif line := _flag_line(edit, chain.leaf.flagged):
        flag, is_safe = line, _is_made_just_above(chain.leaf)
        text, edits = edit.text(edit.node), [Editor(chain.leaf.flagged).remove_statement()]
    else:
        first, _ = _earlier(edit, chain)
        bare, flag, is_safe = _unflagged(first, chain.leaf)
        text, edits = edit.text(edit.node), [first.replace_value(made, bare)]
    edits.append(edit.replace(_end(edit), _flagged_at_end(edit, cure, text, flag)))
    effect = "gives the gradient after the scaling" if cure.read else "keeps the same values"
    title = f"Call `requires_grad_()` last ({effect})"
    return edit.fix(title, *edits, safe=is_safe and cure.read is None)


def _is_made_just_above(leaf: Facts) -> bool:
    """If not, a caller or another name may hold the tensor, which no longer gets the flag."""
    step, flagged = leaf.step, leaf.flagged
    if not step or not flagged or step.kind != "factory" or step.place.site is not flagged.site:
        return False
    made = statement_at(step.place)
    is_named_once = isinstance(made, ast.Assign) and len(made.targets) == 1
    later = index_of(flagged.site.source).after(made) if made and is_named_once else iter(())
    return next(later, None) is statement_at(flagged)


def _flag_line(edit: Editor, flagged: Place) -> str | None:
    """The value of a flag that has a line of its own, and that only `x = f(x)` then uses."""
    node, line = flagged.node, statement_at(flagged)
    if isinstance(line, ast.Assign) and line.targets == [node] and isinstance(node, ast.Attribute):
        name, value = node.value, edit.text(line.value)
    elif isinstance(line, ast.Expr) and line.value is node and isinstance(node, ast.Call):
        flag = argument(node, 0, "requires_grad")
        name, value = getattr(node.func, "value", node), edit.text(flag) if flag else "True"
    else:
        return None
    if flagged.site is not edit.place.site or not are_alike(edit.assignment[1], name):
        raise NotApplicable
    if len(_uses(name, [edit.node, *edit.between(line, edit.statement)])) != 1:
        raise NotApplicable
    return value


@rewrites(MakeLeaf)
def _start_anew(cure: MakeLeaf, edit: Editor) -> Fix | None:
    """For a leaf from further away: the copy becomes a leaf of its own."""
    chain = cure.chain
    if cure.at_once or chain.leaf.parameter or _is_read_later(edit, chain.leaf):
        return None
    with suppress(NotApplicable):
        if _flag_last(cure, Editor(cure.place)):
            return None  # That does the same, and leaves no dead flag behind.
    text = _flagged_at_end(edit, cure, edit.then(edit.text(edit.node), "detach()"), None)
    title = "Make the result a new leaf (the old leaf gets no gradient)"
    return edit.fix(title, edit.replace(_end(edit), text), safe=False)


def _is_read_later(edit: Editor, leaf: Facts) -> bool:
    """Whether the old leaf keeps its name, and the program expects to find the result there."""
    name, statement = leaf.tensor.name if leaf.tensor else "", statement_at(edit.place)
    if statement is None or name in bound_names(statement):
        return False
    later = index_of(edit.source).after(statement)
    return name in effects_of(edit.node).variables and any(
        name in effects_of(node).variables for node in later
    )


@rewrites(MakeLeaf)
def _parameter_last(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    made = chain.leaf.flagged.node if chain.leaf.flagged else None
    if not (chain.leaf.parameter and isinstance(made, ast.Call) and cure.at_once):
        return None
    if (data := argument(made, 0, "data")) is None or method_call(made, "requires_grad_"):
        return None
    inner = edit.text_with(edit.node, made, edit.primary(edit.text(data)))
    inner = edit.then(inner, *_copies(cure))
    change = edit.replace(_end(edit), edit.text_with(made, data, inner))
    return edit.fix("Make the Parameter last", change, safe=_stays_off_modules(edit))


def _stays_off_modules(edit: Editor) -> bool:
    """On a module the Parameter would be registered, which adds a key to `state_dict`."""
    targets = getattr(edit.ancestors[0], "targets", [None])
    if not all(isinstance(target, ast.Name) for target in targets):
        return False
    names, index = set(bound_names(*targets)), index_of(edit.source)
    scope = edit.place.site.function or edit.source.parsed.tree
    for node in ast.walk(scope):
        if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load):
            user = next(one for one in index.ancestors(node) if not isinstance(one, _HOLDERS))
            if (
                isinstance(user, ast.Return | ast.Yield | ast.Assign)
                or callee_name(user) in _STORES
            ):
                return False
    return not any("Module" in word for word in file_effects(edit.source).words)
