"""Making the tensor that the program uses a leaf, and `Variable` in today's form."""

from __future__ import annotations

import ast
from dataclasses import replace

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.pytorch.moves import CASTS
from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, NotApplicable, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.folding import Folding, factory_behind, takes_keywords
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.operators.calls import is_operator
from torchleaf.rules.base.chains import Chain
from torchleaf.rules.base.cures import DropVariable, MakeLeaf
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import are_alike, bound_names
from torchleaf.source.text import Edit

_HOLDERS = ast.Tuple, ast.List, ast.IfExp
_EXITS = {ast.Return, ast.Raise, ast.Continue, ast.Break}
_STORES = ("setattr", "register_parameter")
_BROADCASTS = ("expand", "expand_as", "broadcast_to")


def _end(edit: Editor) -> ast.expr:
    if not isinstance(edit.node, ast.expr):
        raise NotApplicable
    return edit.node


def _flag_call(value: str | None) -> str:
    return "requires_grad_()" if value in (None, "True") else f"requires_grad_({value})"


def _is_fresh(facts: Facts, node: ast.expr) -> bool:
    """Whether the expression gives a tensor that nothing else can refer to."""
    while (
        facts.step is not None and facts.step.place.node is not node and (call := method_call(node))
    ):
        node = call[0]  # A move that changed nothing.
    step = facts.step
    if step is None or step.place.node is not node:
        return False
    if step.kind in ("move", "cast", "in-place") and (call := method_call(node)):
        return _is_fresh(common(step.inputs[0].facts), call[0])
    return step.kind not in ("move", "cast", "in-place")


def _rebinds(edit: Editor, node: ast.expr) -> bool:
    """Whether the statement assigns to this very expression, which is no caller's tensor."""
    if getattr(node, "id", None) in edit.place.site.arguments:
        return False
    parent = edit.ancestors[0]
    targets = parent.targets if isinstance(parent, ast.Assign) else []
    return len(targets) == 1 and are_alike(node, targets[0])


def _unflagged(edit: Editor, leaf: Facts) -> tuple[str, str | None, bool]:
    """The code that makes the leaf, without asking for grad.

    Also the flag's value, and whether all other tensors stay as they were.
    """
    node = leaf.flagged.node if leaf.flagged else None
    if not isinstance(node, ast.Call) or leaf.step is None:
        raise NotApplicable
    if call := method_call(node, "requires_grad_"):
        data, flag = call[0], argument(node, 0, "requires_grad")
        is_alone = _is_fresh(leaf, data) or _rebinds(edit, data)
        text = edit.text(data) if is_alone else edit.then(edit.text(data), "detach()")
        if not is_alone:
            edit.needs(edit.text(data), needs.is_tensor)  # A module has no `detach`.
        return edit.primary(text), edit.text(flag) if flag else None, is_alone
    if leaf.step.name == "Variable" and (inner := argument(node, 0, "data")):
        facts, flag = common(leaf.step.inputs[0].facts), argument(node, 1, "requires_grad")
        is_plain = facts.requires_grad is False and _is_fresh(facts, inner)
        text = edit.text(inner) if is_plain else edit.then(edit.text(inner), "detach()")
        return edit.primary(text), edit.text(flag) if flag else None, True
    if (flag := argument(node, None, "requires_grad")) is None:
        raise NotApplicable
    return edit.with_keywords(edit.text(node), requires_grad=None), edit.text(flag), True


def _flagged_at_end(edit: Editor, chain: Chain, text: str, flag: str | None) -> str:
    # An optimizer cannot step on a tensor whose elements share memory.
    copies = ["clone()"] if any(step.name in _BROADCASTS for step in chain.steps) else []
    return edit.then(text, *copies, _flag_call(flag))


def _earlier(edit: Editor, chain: Chain) -> tuple[Editor, ast.expr]:
    """For `x = leaf` ... `x = x.to(d)` in one block, with no use between: the first statement's
    editor, and the `x` on the right of the second."""
    if chain.leaf.flagged is None or chain.leaf.flagged.site is not edit.place.site:
        raise NotApplicable
    first = Editor(chain.leaf.flagged)
    (start, name, value), (end, target, _) = first.assignment, edit.assignment
    block = edit.block()
    uses = [node for node in ast.walk(_end(edit)) if getattr(node, "id", None) == edit.text(name)]
    if start not in block or value is not first.node or not are_alike(target, name):
        raise NotApplicable
    between = block[block.index(start) + 1 : block.index(end)]
    if len(uses) != 1 or any(
        edit.text(name) in effects_of(statement).variables for statement in between
    ):
        raise NotApplicable
    assert isinstance(uses[0], ast.expr)
    return first, uses[0]


def _only_computes(name: str) -> bool:
    is_torch = any(is_operator(f"{owner}.{name}") for owner in ("torch", "Tensor"))
    return is_torch or name in ("Variable", "print", "len", "tensor", "to", "cuda", *CASTS)


@rewrites(MakeLeaf)
def _fold(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    if not chain.only_moves or chain.leaf.parameter:
        return None
    factory = factory_behind(chain.leaf)
    folding, removal = Folding(edit, factory), list[Edit]()
    whole, is_same_place = _end(edit), True
    if not chain.at_once:
        first, name = _earlier(edit, chain)
        folding.peel(whole, name)
        block = edit.block()
        later = block[block.index(first.assignment[0]) : block.index(edit.statement)]
        if effects_of(whole).variables.keys() & set(bound_names(*later)) - {edit.text(name)}:
            return None  # The device is chosen after the tensor is made.
        between = effects_of(ast.Module(later[1:], []))
        if between.kinds & _EXITS or between.changed & effects_of(whole).words:
            return None  # A run may leave before the move, or the device is set on the way.
        # Any other call may choose the current GPU.
        is_same_place = all(map(_only_computes, between.calls))
        whole, removal = _end(first), [edit.remove_statement()]
    folding.peel(whole, factory.call)
    text, same_values = folding.call(chain.links[-1])
    *others, last = [f"`{name}=`" for name in folding.moved()]
    title = f"Move {', '.join(others)}{' and ' * bool(others)}{last} into the `{factory.name}` call"
    title += "" if same_values else " (draws other random values)"
    fix = edit.fix(title, *removal, edit.replace(whole, text), safe=same_values and is_same_place)
    return replace(fix, leaf=chain.links[-1])


@rewrites(MakeLeaf)
def _flag_last(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    if chain.leaf.parameter or chain.leaf.flagged is None:
        return None
    made, edits = chain.leaf.flagged.node, []
    if chain.at_once:
        bare, flag, is_safe = _unflagged(edit, chain.leaf)
        text = edit.text_with(edit.node, made, bare)
    else:
        first, _ = _earlier(edit, chain)
        bare, flag, is_safe = _unflagged(first, chain.leaf)
        text, edits = edit.text(edit.node), [first.replace_value(made, bare)]
    edits.append(edit.replace(_end(edit), _flagged_at_end(edit, chain, text, flag)))
    return edit.fix("Call `requires_grad_()` last (keeps the same values)", *edits, safe=is_safe)


@rewrites(MakeLeaf)
def _start_anew(cure: MakeLeaf, edit: Editor) -> Fix | None:
    """For a leaf from further away: the copy becomes a leaf of its own."""
    chain = cure.chain
    if chain.at_once or chain.leaf.parameter:
        return None
    text = _flagged_at_end(edit, chain, edit.then(edit.text(edit.node), "detach()"), None)
    title = "Make the result a new leaf (the old leaf gets no gradient)"
    return edit.fix(title, edit.replace(_end(edit), text), safe=False)


@rewrites(MakeLeaf)
def _parameter_last(cure: MakeLeaf, edit: Editor) -> Fix | None:
    chain = cure.chain
    made = chain.leaf.flagged.node if chain.leaf.flagged else None
    if not (chain.leaf.parameter and isinstance(made, ast.Call) and chain.at_once):
        return None
    if (data := argument(made, 0, "data")) is None or method_call(made, "requires_grad_"):
        return None
    inner = edit.text_with(edit.node, made, edit.primary(edit.text(data)))
    if any(step.name in _BROADCASTS for step in chain.steps):
        inner = edit.then(inner, "clone()")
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


@rewrites(DropVariable)
def _drop_variable(cure: DropVariable, edit: Editor) -> Fix | None:
    call, facts = edit.node, cure.data
    if not isinstance(call, ast.Call) or (data := argument(call, 0, "data")) is None:
        return None
    if not {keyword.arg for keyword in call.keywords} <= {"data", "requires_grad"}:
        return None  # `volatile=True` calls for `no_grad` around code that only the author knows.
    flag = None if cure.asks_grad is False else argument(call, 1, "requires_grad")
    text, step = edit.text(data), facts.step
    is_plain = facts.requires_grad is False
    # `Variable` gives a new object, so a flag set on that later must not reach the old one.
    is_alone = (
        _is_fresh(facts, data)
        or _rebinds(edit, data)
        or file_effects(edit.source).words.isdisjoint(("requires_grad", "requires_grad_"))
    )
    factory = step.name if step and step.place.node is data and step.kind == "factory" else ""
    if flag and isinstance(data, ast.Call) and takes_keywords(factory, data):
        text = edit.with_keywords(text, requires_grad=edit.text(flag))
    else:
        calls = [] if is_plain and is_alone else ["detach()"]
        edit.needs(text, needs.is_not_none if calls else needs.is_plain)
        text = edit.then(text, *calls, *([_flag_call(edit.text(flag))] if flag else []))
    if not isinstance(edit.ancestors[0], ast.stmt | ast.keyword | ast.Tuple | ast.List | ast.Call):
        text = edit.primary(text)
    return edit.fix("Use the tensor without `Variable`", edit.replace_value(call, text), safe=True)
