"""Condenses the runs of an operator into its entry in the table."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from scripts.operator_table import devices, results, schemas, variations
from scripts.operator_table.explore import Observation, explore
from scripts.operator_table.observe import Trial, tensors_in
from scripts.operator_table.trees import Seen, fit, fit_wholly
from scripts.operator_table.withheld import is_withheld
from torchleaf.operators.decisions import answer
from torchleaf.operators.dtypes import is_differentiable
from torchleaf.operators.outcome import RESULT
from torchleaf.operators.signatures import Parameter, bind, parse

# Python functions whose tuple is as long as the data makes it.
_RETURN_LISTS = ("split", "meshgrid", "nonzero", "unravel_index", "broadcast_tensors")


def operator_entry(name: str) -> list[dict[str, Any]] | None:
    """None if no call to it succeeded."""
    overloads = {overload.signature: overload for overload in schemas.overloads(name)}
    found = explore(name, list(overloads))
    if not any(found.values()):
        return None
    entry = []
    for signature, overload in overloads.items():
        if not found[signature] and _is_shadowed(signature, found):
            continue
        parameters = parse(signature)
        described: dict[str, Any] = {"signature": signature}
        if overload.options == schemas.OPTIONS:
            copies = name.endswith("_like") or name.startswith("Tensor.")
            described["factory"] = "like" if copies else "default"
        if found[signature]:
            many = overload.returns_list or name.rpartition(".")[2].startswith(_RETURN_LISTS)
            described["facts"] = _by_form(name, parameters, found[signature], many)
        entry.append(described)
    return entry


def _is_shadowed(signature: str, found: dict[str, list[Observation]]) -> bool:
    """Whether calls that fit it went to an earlier overload, which then speaks for both."""
    runs = (each for observations in found.values() for each in observations)
    return any(bind(signature, *each.sample.described()) for each in runs)


def _by_form(
    name: str, parameters: tuple[Parameter, ...], found: list[Observation], many: bool
) -> Any:
    """Decides the form of the result first, since the other facts are about its parts."""

    def fill(tree: Any, among: list[Observation]) -> Any:
        if not isinstance(tree, dict):
            return tree and _case(name, parameters, among, tree)
        branches = {
            given: fill(branch, [each for each in among if each.features[tree["on"]] == given])
            for given, branch in tree["is"].items()
        }
        return {"on": tree["on"], "is": branches}

    return fill(fit({each: _form(each.run.returned, many) for each in found}), found)


def _form(returned: Any, many: bool) -> str | tuple[str, ...]:
    if isinstance(returned, Tensor):
        return "tensor"
    if isinstance(returned, list | tuple) and (many or tensors_in(returned)):
        return "many" if many else tuple(str(_form(item, False)) for item in returned)
    return type(returned).__name__ if type(returned) in (bool, int, float) else "anything"


def _case(
    name: str,
    parameters: tuple[Parameter, ...],
    found: list[Observation],
    form: str | tuple[str, ...],
) -> dict[str, Any]:
    case: dict[str, Any] = {}
    if form == "tensor":
        case["returns"] = _result(name, found, parameters, slice(1))
    elif form == "many":
        case.update(returns=[_result(name, found, parameters, slice(None))], many=True)
    elif isinstance(form, str):
        return {"returns": form}
    else:
        case["returns"] = [
            _result(name, found, parameters, slice(place, place + 1))
            if item == "tensor"
            else "anything"
            for place, item in enumerate(form)
        ]
        if fields := getattr(type(found[0].run.returned), "__match_args__", ()):
            case["fields"] = list(fields)
    for fact in ("view", "in_place", "returns_self", "random"):
        tree = fit({each: getattr(each.run, fact) for each in found}, aspects=["kind", "rank"])
        if tree is not False:
            case[fact] = tree
    sources = {
        parameter.name: _source(found, parameter.name, not is_withheld(name, "saves"))
        for parameter in parameters
        if any(_tensors(each, parameter.name) for each in found)
    }
    if sources:
        case["sources"] = sources
        flowing = [each for each, source in sources.items() if source]
        case["same_device"] = devices.same_device(name, list(sources), flowing)
        if len(case["same_device"]) > 1 and devices.admits_cpu_scalars(name):
            case["cpu_scalars"] = True
    return case


def _tensors(observation: Observation, name: str) -> list[Tensor]:
    keys = observation.call.keys.get(name, ())
    return tensors_in([observation.sample.arguments[key] for key in keys])


def _result(
    name: str, found: list[Observation], parameters: tuple[Parameter, ...], place: slice
) -> dict[str, Any]:
    outputs = {each: tensors_in(each.run.outputs[place]) for each in found}
    facts = {"dtype": results.dtype_fact(outputs, parameters)}
    # Without varied shapes, a rank that follows the input's would pass for a constant.
    if name not in variations.UNCHECKED:
        facts["rank"] = results.rank_fact(outputs, parameters)
    facts = {key: fact for key, fact in facts.items() if fact and not is_withheld(name, key)}
    sources = {
        each.names()[trial.key]
        for each in found
        for trial in each.run.trials
        if any(trial.requiring)
    }
    # A source that sometimes gives no gradient is marked so itself, and does not count here.
    seen: Seen = {}
    for each, tensors in outputs.items():
        trials = [trial for trial in each.run.trials if each.names()[trial.key] in sources]
        trials = [trial for trial in trials if any(trial.requiring)] or trials
        flags = {flag for trial in trials for flag in trial.requiring[place]}
        integral = not any(is_differentiable(str(tensor.dtype)) for tensor in tensors)
        # Where the dtype was asked for, an integer result is judged by that dtype.
        if flags and not (integral and each.features.get("dtype") == "dtype"):
            seen[each] = flags.pop() if len(flags) == 1 else None
    differentiable = fit(seen, aspects=["kind"]) if seen else False
    if differentiable is not True:
        facts["differentiable"] = differentiable
    plain = [
        tensor.is_contiguous() and not each.run.view
        for each, tensors in outputs.items()
        if all(t.is_contiguous() for t in tensors_in(list(each.sample.arguments.values())))
        if each.features.get("memory_format", "None") == "None"
        for tensor in tensors
    ]
    if plain and all(plain):
        facts["contiguous"] = True
    return facts


def _source(found: list[Observation], name: str, with_saves: bool) -> dict[str, Any] | bool:
    """False if no gradient ever flows to the parameter."""
    trials = {
        each: own
        for each in found
        if (own := [trial for trial in each.run.trials if each.names()[trial.key] == name])
    }
    if not any(any(trial.requiring) for own in trials.values() for trial in own):
        return False
    # A backward that raises, as some do for complex or mixed dtypes, shows nothing either way.
    trials = {each: own for each, own in trials.items() if None not in (t.arrives for t in own)}
    if not any(trial.arrives for own in trials.values() for trial in own):
        return {"flows": None}

    def flows(trial: Trial) -> bool | None:
        return trial.arrives or (None if any(trial.requiring) else False)

    def shared(values: set[bool | None]) -> bool | None:
        return values.pop() if len(values) == 1 else None

    # No gradient passes through an integer result, and the result itself says so.
    floating = {
        each: shared(set(map(flows, own)))
        for each, own in trials.items()
        if any(is_differentiable(str(tensor.dtype)) for tensor in tensors_in(each.run.returned))
    }
    arrived = {each: own for each, own in trials.items() if all(trial.arrives for trial in own)}
    source: dict[str, Any] = {}
    if (tree := fit(floating, aspects=["kind"])) is not True:
        source["flows"] = tree
    source["frees"] = fit_wholly(
        {each: shared({t.frees for t in own}) for each, own in arrived.items()}
    )
    saved = {each: _saved(each, own) for each, own in arrived.items() if with_saves}
    for target in sorted(set().union(*saved.values())):
        present = {
            each: target in names
            for each, names in saved.items()
            if target == RESULT or _tensors(each, target)
        }
        if (tree := _when_saved(present, target)) not in (None, False):
            source.setdefault("saves", {})[target] = tree
    return source


def _when_saved(present: Seen, target: str) -> Any:
    if target == RESULT:
        return fit_wholly(present)
    # Many kernels save a tensor itself if it is contiguous, and otherwise a copy.
    feature = f"{target}.contiguous"
    dense = {o: saved for o, saved in present.items() if answer(feature, o.call.values) != "False"}
    tree = fit_wholly(present)
    is_list = any(each.features[target] == "list" for each in present)
    if is_list or (tree is not None and len(dense) < len(present) and tree == fit_wholly(dense)):
        return tree
    tree = fit_wholly(dense)
    return tree and {"on": feature, "is": {"False": False, "True": tree}}


def _saved(observation: Observation, trials: list[Trial]) -> set[str]:
    keys = frozenset.intersection(*(trial.saves for trial in trials))
    names = {name for name, own in observation.call.keys.items() if own and keys.issuperset(own)}
    return names | ({RESULT} if RESULT in keys else set())
