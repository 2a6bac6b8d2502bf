"""Decides what the runs of a slice show."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from dataclasses import replace

from torchleaf.runtime.probe.attempts import Answer, Attempts, Options, message_of
from torchleaf.runtime.probe.result import Result, quoted
from torchleaf.runtime.probe.slicing.slicer import ADDED_BACKWARD, Slice, describe
from torchleaf.runtime.runner import Runner

_MOST_DENIAL_NOTES = 3
_DEVICE_ERROR = re.compile(
    r"same device|two devices|Input type .* weight type|must be on device"
    r"|is on \w+,? but expected on|Placeholder storage has not been allocated"  # These are MPS's.
)
_OBSERVE = "`torchleaf observe` runs the whole script"
_GIVE_ARGUMENTS = "give the script's arguments after `--`"
_ABOUT_GRADIENTS = re.compile(
    rf"{_DEVICE_ERROR.pattern}|leaf|leaves|grad|backward|in-?place|cannot assign|to numpy"
)
_DENIED = re.compile(r"Permission denied|Invalid cross-device link")
_PLACEMENTS = {"models": "the stand-ins for models and labels", "all": "all stand-ins"}
_NOT_THE_PROGRAMS = {
    "SystemExit": "the slice called `sys.exit`",
    "EOFError": "the slice asked for input, and a probe has none to give",
    "NameError": "the slice lacks a name",
    "UnboundLocalError": "the slice lacks a name",
    "ImportError": "an import failed",
    "ModuleNotFoundError": "a package is missing",
    "FileNotFoundError": "the slice needs a file that is not there",
    "SyntaxError": "this interpreter cannot run the slice",
}


def probe(
    piece: Slice, runner: Runner, options: Options, cancelled: Callable[[], bool] = lambda: False
) -> Result:
    """Raises ProbeError if the slice cannot be started, and Cancelled."""
    if piece.obstacle is not None:
        return replace(Result.unrun(piece), notes=(f"{_OBSERVE}.",))
    probing = _Probe(Attempts(piece, runner, options, cancelled))
    result = probing.with_denials(probing.result())
    if piece.fallback is None or result.status != "inconclusive":
        return result
    second = probe(piece.fallback, runner, options, cancelled)
    if second.status == "inconclusive" and probing.has_finished:
        return result
    note = f"A first slice, which reads the program's files, gave no answer: {result.reason}."
    refused = tuple(dict.fromkeys((*result.refused, *second.refused)))
    return replace(second, notes=(*second.notes, note), refused=refused)


class _Probe:
    def __init__(self, attempts: Attempts) -> None:
        self.attempts, self.piece = attempts, attempts.piece
        self.has_stand_ins = self.piece.has_stand_ins
        self.has_finished = False
        """Whether the slice ran to its end."""

    def result(self) -> Result:
        piece, answer = self.piece, self.attempts.within_memory()
        notes = [
            substitution for substitution in piece.substitutions if substitution != ADDED_BACKWARD
        ]
        notes += answer.get("invented", ())
        self.has_stand_ins |= bool(answer.get("invented"))
        self.has_finished = not (answer.get("error") or "stopped" in answer)
        if piece.has_stand_ins and _DEVICE_ERROR.search(message_of(answer)):
            for which, words in _PLACEMENTS.items():
                moved = self.attempts.run(on_gpu=which)
                if "tensor" in moved and not _DEVICE_ERROR.search(message_of(moved)):
                    notes.append(f"{words} are put on the GPU, where the code expects them")
                    # A move that copied a CPU input does nothing to one that is already there.
                    for key in ("is_leaf", "requires_grad"):
                        if "first" in answer and answer["first"][key] != moved["first"][key]:
                            moved["tensor"][key] = None
                    answer, self.attempts.request["on_gpu"] = moved, which
                    break
        if answer.get("added_backward"):
            notes.append(ADDED_BACKWARD)
        result = Result(piece, "inconclusive", answer.get("backend"), substitutions=tuple(notes))
        result = replace(result, python=answer["python"], launcher=answer["launcher"])
        result = replace(result, notes=tuple(self.attempts.about_the_run(answer)))
        if "stopped" in answer:
            return replace(result, reason=self.why_stopped(answer))
        varied = self.attempts.varied(answer) if self.has_stand_ins else answer
        tensor = self.own_facts(answer.get("tensor"), varied.get("tensor"))
        if tensor and tensor["has_grad"] is False and not self.would_show_grad(answer):
            tensor = {**tensor, "has_grad": None}
        if error := answer.get("error"):
            result = replace(result, error=self.worded(error))
            for denial in reversed(answer["denials"]):
                if denial["lines"][:1] == [error["line"]]:  # The import could not do without.
                    return replace(result, reason=f"{self.tried(denial)}, which a probe refuses")
            if reason := self.doubt_about(error, varied):
                return replace(result, reason=f"{reason}: {quoted(self.worded(error))}")
            return replace(result, status="raised", tensor=tensor)
        if tensor is None:
            if other := answer.get("other"):
                reason = f"is no tensor, but of type `{other}`"
            elif answer["missed_places"]:
                reason = f"is not reached in time; raise the time limit. {_OBSERVE}"
            else:
                reason = (
                    f"is never reached in the slice; if an option leads there, {_GIVE_ARGUMENTS}"
                )
            return replace(result, reason=f"`{piece.name}` {reason}")
        if tensor["is_leaf"] is None or (tensor["requires_grad"] is None and tensor["is_leaf"]):
            reason = f"what `{piece.name}` is depends on the stand-ins. {_OBSERVE}"
            return replace(result, reason=reason)
        return replace(
            result,
            status="observed",
            tensor=tensor,
            notes=(*result.notes, *_remarks(answer, tensor, piece.through_grad)),
            contradiction=self.contradiction(answer),
        )

    def would_show_grad(self, answer: Answer) -> bool:
        """Whether a `.grad` of None in the slice means the same in the program."""
        tensor = answer["tensor"]
        if not tensor["requires_grad"] or not (tensor["is_leaf"] or answer["retains_grad"]):
            return True
        if answer["missed_places"]:
            return False
        return bool(answer["passes"] or (self.piece.through_grad and self.piece.is_complete))

    def with_denials(self, result: Result) -> Result:
        """Names all that the guard refused. What stopped the slice is in the reason already."""
        refused = tuple(dict.fromkeys(map(self.tried, self.attempts.denials)))
        notes = [
            f"{text[0].upper()}{text[1:]}, which was refused."
            for text in refused[:_MOST_DENIAL_NOTES]
            if text not in (result.reason or "")
        ]
        return replace(result, refused=refused, notes=(*result.notes, *notes))

    def tried(self, denial: Answer) -> str:
        span = next(filter(None, map(self.piece.lines.get, denial["lines"])), None)
        place = describe(span, self.piece.path) if span else "the slice"
        return f"{'an import at ' * denial['importing']}{place} tried to {denial['deed']}"

    def own_facts(self, tensor: Answer | None, varied: Answer | None) -> Answer | None:
        """Leaves out what changes with the stand-ins, or else is not known without them."""
        piece = self.piece
        if tensor and piece.builds_model and tensor["device"] == "cpu":
            tensor = {**tensor, "device": None}
        if tensor is None or not self.has_stand_ins:
            return tensor
        if varied is None:
            sure = {"is_leaf" if name == "leaf" else name for name in piece.static}
        else:
            sure = {name for name in tensor if varied[name] == tensor[name]}
        if piece.has_guesses:
            sure -= {"device", "dtype"} - piece.static.keys()
            expected = getattr(piece.static.get("device"), "kind", None)
            if str(tensor["device"]).partition(":")[0] != expected:
                sure.discard("device")
        return {name: value if name in sure else None for name, value in tensor.items()}

    def doubt_about(self, error: Answer, varied: Answer) -> str | None:
        """Why an error may be the slice's doing, and not the program's."""
        if error["ours"]:
            return "the probe cannot follow the slice here"
        if error["of_machine"]:
            return "this machine's GPU failed; the backend `simulated` needs none"
        if error["type"] == "SystemExit" and error["message"] == "2":  # Parsers end so.
            return f"the slice refused its command line; {_GIVE_ARGUMENTS}"
        if _DENIED.search(error["message"]):
            return "the slice was denied a file, and a probe may write only in its own folder"
        if reason := _NOT_THE_PROGRAMS.get(error["type"]):
            return reason
        is_telling = _ABOUT_GRADIENTS.search(error["message"]) or self.uses_missing_grad(error)
        if self.has_stand_ins and not (is_telling and varied.get("error")):
            if not self.piece.has_stand_ins:
                return f"the slice raised, perhaps for a made-up argument; {_GIVE_ARGUMENTS}"
            return "the slice raised, perhaps for a stand-in; `--input` sets a shape and dtype"
        # A statement that the slicer has missed would show as something that is not there.
        is_lack = error["type"] in ("AttributeError", "KeyError", "IndexError")
        is_cut = any(substitution != ADDED_BACKWARD for substitution in self.piece.substitutions)
        span = self.piece.lines.get(error["line"])
        if is_lack and span and "argv" in span.text:
            return f"the slice lacks an argument; {_GIVE_ARGUMENTS}"
        if not is_telling and (is_lack or is_cut or self.piece.folder):
            return "the slice raised, perhaps for what it leaves out"
        return None

    def uses_missing_grad(self, error: Answer) -> bool:
        span = self.piece.lines.get(error["line"])
        own_text = span.text.partition(":\n")[0] if span else ""
        return "NoneType" in error["message"] and bool(re.search(r"\.(grad|backward)\b", own_text))

    def worded(self, error: Answer) -> str:
        text = f"{error['type']}: {error['message']}".removesuffix(": ")
        first, newline, rest = text.partition("\n")
        if first.endswith(".") and "Caught" in first:  # DataParallel puts the cause below.
            first, newline, rest = f"{first} {rest}".partition("\n")
        span = self.piece.lines.get(error["line"])
        place = f" [{describe(span, self.piece.path)}]" if span else ""
        return f"{first}{place}{newline}{rest}"

    def why_stopped(self, answer: Answer) -> str:
        options, status = self.attempts.options, answer.get("status", 0)
        if answer["stopped"] == "guard":
            return f"{self.tried(answer['denials'][-1])}, which a probe refuses"
        if answer["stopped"] == "crash":
            how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
            last = answer["last_line"]
            return (
                f"the slice ended its process ({how}){last and f', after printing {quoted(last)}'}"
            )
        return {
            "time": f"the slice timed out: it ran past the time limit of {options.seconds:g} s",
            "loading": "torch did not load in five minutes",
            "memory": f"the slice ran out of memory; the limit is {options.memory} MB",
            "output": "the slice was stopped for a flood of output",
            "lost": "the probe's process ended without an answer",
        }[answer["stopped"]]

    def contradiction(self, answer: Answer) -> str | None:
        # The analysis assumes a GPU, and speaks of the moment at which the line runs.
        if answer["backend"] == "cpu":
            return None
        for name, key in (("leaf", "is_leaf"), ("requires_grad", "requires_grad")):
            expected = self.piece.static.get(name)
            if expected is not None and expected != answer["first"][key]:
                return f"This contradicts the analysis, which expected `{key}` to be {expected}."
        return None


def _remarks(answer: Answer, tensor: Answer, through_grad: bool) -> list[str]:
    remarks = []
    if answer["varies"]:
        remarks.append("It differs between passes or calls; this is one that gets no gradient.")
    if tensor["has_grad"] is None:
        cause = "no backward pass in the slice reaches it"
        if answer["tensor"]["has_grad"]:
            cause = "that depends on the stand-ins"
        remarks.append(f"Whether it gets a gradient is not known: {cause}. {_OBSERVE}.")
    elif answer["passes"] and tensor["requires_grad"] and not (answer["reached"] or through_grad):
        remarks.append("The program's backward pass does not reach it.")
    for key in ("is_leaf", "requires_grad"):
        if answer["first"][key] != answer["tensor"][key]:
            remarks.append(f"At this line `{key}` is still {answer['first'][key]}.")
    return remarks
