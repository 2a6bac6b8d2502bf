"""Gathers runs of one operator, sorted by overload."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

from scripts.operator_table import catalogue, samples, variations
from scripts.operator_table.observe import Run, Sample, observe, tensors_in
from torchleaf.operators.decisions import answer
from torchleaf.operators.outcome import Operand
from torchleaf.operators.signatures import Call, Parameter, bind, parse

_MOST_STARTS = 40
_MOST_VARIED = 20


@dataclass(eq=False)
class Observation:
    sample: Sample
    call: Call
    run: Run
    features: dict[str, str | None]
    parents: list[Observation]
    """The calls from which this one differs in one thing."""

    def names(self) -> dict[int | str, str]:
        """The parameter that each argument went to."""
        return {key: name for name, keys in self.call.keys.items() for key in keys}


class _Explorer:
    def __init__(self, name: str, signatures: list[str]) -> None:
        self.function = catalogue.resolve(name)
        self.found: dict[str, list[Observation]] = {signature: [] for signature in signatures}
        self.tried: dict[object, Observation | None] = {}

    def add(self, sample: Sample, parent: Observation | None = None) -> None:
        args, keywords = sample.described()
        for signature in self.found:
            call = bind(signature, args, keywords)
            if call is not None:
                break
        else:
            return
        if parent is None and len(self.found[signature]) >= _MOST_STARTS:
            return
        shapes = tuple(tensor.shape for tensor in tensors_in(list(sample.arguments.values())))
        identity = (
            frozenset(call.values.items()),
            frozenset(call.keys),
            shapes,
            sample.default_dtype,
        )
        if identity not in self.tried:
            run = observe(self.function, sample)
            self.tried[identity] = None
            if run is not None:
                self.tried[identity] = new = Observation(sample, call, run, _features(call), [])
                self.found[signature].append(new)
        observation = self.tried[identity]
        if observation is not None and parent is not None:
            observation.parents.append(parent)

    def add_all(self, varied: Iterable[Sample], parent: Observation) -> None:
        for sample in varied:
            self.add(sample, parent)


def explore(name: str, signatures: list[str]) -> dict[str, list[Observation]]:
    explorer = _Explorer(name, signatures)
    unchecked = name in variations.UNCHECKED
    starts = samples.starting_samples(name, [] if unchecked else signatures)
    for sample in _unusual_first(starts):
        explorer.add(sample)
    for signature, found in explorer.found.items():
        if unchecked:
            for parent in found[:_MOST_VARIED]:
                explorer.add_all(variations.of_dtypes(parent.sample), parent)
            continue
        # Settings, then tensors, then settings again, so that the two are seen in combination.
        for traits, with_tensors in ((_settings, False), (_settings, True), (_aspects, False)):
            for parent in _representatives(found, parse(signature), traits):
                settings = variations.of_settings(parent.sample, parse(signature), parent.call)
                explorer.add_all(settings, parent)
                explorer.add_all(variations.of_dropout(parent.sample, parent.call), parent)
                if with_tensors:
                    explorer.add_all(variations.of_tensors(parent.sample), parent)
    return explorer.found


def _features(call: Call) -> dict[str, str | None]:
    names = list(call.values)
    for name, value in call.values.items():
        if isinstance(value, Operand):
            names += [f"{name}.rank", f"{name}.kind"]
    return {name: answer(name, call.values) for name in names}


def _unusual_first(given: Iterable[Sample]) -> list[Sample]:
    """Puts first the samples that show a new sort of argument, and then a new pair of them."""
    seen: set[object] = set()
    ranked = []
    for sample in given:
        args, keywords = sample.described()
        values = {str(key): value for key, value in (*enumerate(args), *keywords)}
        singles = _features(Call(values, {})).items()
        pairs = set(combinations(singles, 2))
        ranked.append((seen.issuperset(singles) + seen.issuperset(pairs), sample))
        seen.update(singles, pairs)
    return [sample for _, sample in sorted(ranked, key=lambda pair: pair[0])]


def _settings(observation: Observation) -> set[object]:
    """Each setting, together with the number of results that it came with."""
    count = min(len(observation.run.outputs), 3)
    return {
        (feature, "number" if given in ("0", "1") else given, count)
        for feature, given in observation.features.items()
        if "." not in feature
    }


def _aspects(observation: Observation) -> set[object]:
    """The rank and kind of the first tensor, and whether the others are of that kind."""
    aspects = [pair for pair in observation.features.items() if "." in pair[0]]
    kinds = frozenset(given for feature, given in aspects if feature.endswith(".kind"))
    return {*aspects[:2], kinds if len(kinds) == 1 else None}


def _representatives(
    found: list[Observation],
    parameters: tuple[Parameter, ...],
    traits_of: Callable[[Observation], set[object]],
) -> list[Observation]:
    """For each trait, a call that shows it."""

    def preference(observation: Observation) -> tuple[bool, int, int]:
        # One setting can mask another, so few are best. Larger ranks leave more to vary.
        values = observation.call.values
        unusual = sum(each.default not in (None, values[each.name]) for each in parameters)
        tensors = tensors_in(list(observation.sample.arguments.values()))
        spans = [min(sum(size > 1 for size in tensor.shape), 3) for tensor in tensors]
        return not observation.run.trials, unusual, -sum(spans)

    seen: set[object] = set()
    chosen = []
    for observation in sorted(found, key=preference):
        if not seen >= (traits := traits_of(observation) | {None}):
            chosen.append(observation)
            seen |= traits
    return chosen[:_MOST_VARIED]
