"""Drafts of random programs.

A draft gives each line some spare forms. Where torch raises, the next spare takes the line's place,
so programs run to their end without the generator knowing anything about torch.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from random import Random

from tests.oracle_checks.vocabulary import DECIDED, UNDECIDED

Draft = list[list[str]]

IMPORTS = """\
import argparse, copy, random, types
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
"""
ARGUMENTS = """\
parser = argparse.ArgumentParser()
parser.add_argument("--p", action="store_true")
parser.add_argument("--q", action="store_true")
parser.add_argument("--n", type=int, default=0)
parser.add_argument("--device", default="cpu")
parser.add_argument("--dtype", default="float32")
args = parser.parse_args()
"""
COMMAND_LINES = [
    [],
    ["--p", "--n=1", "--device=cuda", "--dtype=float64"],
    ["--q", "--n=3", "--device=cuda:1"],
    ["--p", "--q", "--n=6", "--device=cuda"],
]
_PLACEHOLDER = re.compile(r"<([a-z][a-z ]*)>")
_SPARES = 3
_DEEPEST_BLOCK = 3


@dataclass(frozen=True)
class Scope:
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    functions: tuple[str, ...] = ()
    indent: int = 0
    depth: int = 0
    exits: tuple[str, ...] = ()
    is_local: bool = False

    def inner(self, *exits: str) -> Scope:
        changes = {"indent": self.indent + 1, "depth": self.depth + 1, "exits": self.exits + exits}
        return Scope(**{**vars(self), **changes})


def draft(random: Random, straight: bool) -> Draft:
    """A straight-line program has no branch, loop, `try`, or value from the command line."""
    writer = Writer(random, straight, DECIDED if straight else UNDECIDED)
    writer.program()
    return writer.lines


class Writer:
    def __init__(self, random: Random, straight: bool, grammar: dict[str, list[str]]) -> None:
        self.random = random
        self.straight = straight
        self.grammar = grammar
        self.lines: Draft = []

    def expand(self, form: str, scope: Scope) -> str:
        random = self.random
        new, other = random.sample(scope.writable, 2)

        def fill(form: str, depth: int) -> str:
            return _PLACEHOLDER.sub(lambda match: fill(pick(match[1], depth), depth + 1), form)

        def pick(name: str, depth: int) -> str:
            if name == "t":
                return "<expression>" if depth < 6 and random.random() < 0.2 else "<v>"
            if name == "call":
                return f"{random.choice(scope.functions)}(<t>, <t>)" if scope.functions else "<t>"
            names = {"v": scope.readable, "new": [new], "other": [other]}
            return random.choice(names.get(name) or self.grammar[name])

        return fill(form, 0)

    def line(self, scope: Scope, form: str, last: str = "pass") -> None:
        forms = [self.expand(form, scope) for _ in range(_SPARES)] + [last]
        if scope.is_local:
            # Assigning to a global's name would make it a local, unbound in every other line.
            forms = [one for one in forms if not re.match(r"[a-z]{3,} \+?= ", one)]
        self.lines.append(["    " * scope.indent + one for one in forms])

    def fixed(self, text: str, indent: int = 0) -> None:
        self.lines += [["    " * indent + line] for line in text.splitlines()]

    def program(self) -> None:
        self.fixed(IMPORTS if self.straight else IMPORTS + ARGUMENTS)
        self.fixed('device = torch.device("cuda" if torch.cuda.is_available() else "cpu")')
        self.fixed("dtype = torch.float64\ncount = 0")
        names = ("a", "b", "c", "d", "e")
        self.fixed("a = torch.randn(2, 2, requires_grad=True)")
        for known, name in enumerate(names[1:], 1):
            scope = Scope(names[:known], names)
            self.line(scope, f"{name} = torch.randn(2, 2, <options>)", f"{name} = a * 2")
        self.fixed('items = [a, b]\ntable = {"k": c}\nbox = types.SimpleNamespace(item=d)')
        scope = Scope(names, names)
        self.modules(scope)
        for name in ("first", "second")[: self.random.randrange(3)]:
            self.function(name, scope)
            scope = Scope(names, names, (*scope.functions, name))
        self.block(scope, self.random.randint(10, 30 if self.straight else 16))

    def modules(self, scope: Scope) -> None:
        self.line(scope, "layer = <layer>", "layer = nn.Linear(2, 2)")
        self.line(scope, "net = nn.Sequential(nn.Linear(2, 2), <layer>)", "net = nn.Sequential()")
        self.fixed("class Model(nn.Module):\n    def __init__(self):\n        super().__init__()")
        self.fixed("self.inner = nn.Linear(2, 2)\nself.plain = torch.ones(2)", 2)
        self.fixed("self.weight = nn.Parameter(torch.randn(2, 2))", 2)
        self.fixed('self.register_buffer("scale", torch.ones(2))', 2)
        self.fixed("def forward(self, x):", 1)
        body = Scope(("x", "y", "self.weight", "self.scale"), ("x", "y"), indent=2, is_local=True)
        self.fixed("y = self.inner(x)", 2)
        self.line(body, "<new> = <binary>")
        self.fixed("return y", 2)
        self.fixed("model = Model()")

    def function(self, name: str, outer: Scope) -> None:
        if self.random.random() < 0.25:
            self.fixed(self.expand("<decorator>", outer))
        self.fixed(f"def {name}(x, y):")
        writable = ("x", "y")
        if self.random.random() < 0.3:
            self.fixed("global e", 1)
            writable += ("e",)
        exits = () if self.straight else ("return <t>",)
        scope = Scope(("x", "y", *writable, "a"), writable, outer.functions, 1, 1, exits, True)
        if self.random.random() < 0.3:
            self.fixed("def closure(u, v):\n    nonlocal y", 1)
            inner = Scope(("u", "v", "x", "y"), ("u", "y"), (), 2, 2, (), True)
            self.block(inner, 2)
            self.line(inner, "return <expression>", "return u")
            scope = Scope(scope.readable, writable, ("closure",), 1, 1, exits, True)
            self.line(scope, "x = closure(<t>, <t>)")
        self.block(scope, self.random.randint(1, 3))
        self.line(scope, "return <expression>", "return x")

    def block(self, scope: Scope, length: int) -> None:
        kinds = [self.simple, self.setting, self.within, self.branch, self.loop, self.attempt]
        weights = [24, 1, 3, 5, 3, 1][: 2 if scope.depth >= _DEEPEST_BLOCK else None]
        weights = weights[: 3 if self.straight else None]
        for write in self.random.choices(kinds[: len(weights)], weights, k=length):
            write(scope)

    def body(self, scope: Scope, *exits: str) -> None:
        self.block(scope.inner(*exits), self.random.randint(1, 4))

    def simple(self, scope: Scope) -> None:
        self.line(scope, "<statement>")

    def setting(self, scope: Scope) -> None:
        self.line(scope, "<setting>")

    def within(self, scope: Scope) -> None:
        self.line(scope, "with <context>:", "with torch.no_grad():")
        self.body(scope)

    def branch(self, scope: Scope) -> None:
        self.line(scope, "if <condition>:", "if args.p:")
        self.body(scope)
        if scope.exits and self.random.random() < 0.4:
            self.line(scope.inner(), self.random.choice(scope.exits))
        if self.random.random() < 0.15:
            self.line(scope, "elif <condition>:", "elif args.q:")
            self.body(scope)
        if self.random.random() < 0.4:
            self.fixed("else:", scope.indent)
            self.body(scope)

    def loop(self, scope: Scope) -> None:
        self.line(scope, "<loop>", "for count in range(args.n):")
        if scope.is_local:
            self.lines[-1] = [form.replace("count", "_") for form in self.lines[-1]]
        self.body(scope, "break", "continue")
        if self.random.random() < 0.1:
            self.fixed("else:", scope.indent)
            self.body(scope)

    def attempt(self, scope: Scope) -> None:
        self.fixed("try:", scope.indent)
        self.body(scope, "raise ValueError")
        self.fixed("except Exception:", scope.indent)
        self.body(scope)
        if self.random.random() < 0.2:
            self.fixed("finally:", scope.indent)
            self.body(Scope(**{**vars(scope), "exits": ()}))
