"""What a partition does in one round: it runs the generated code on its rows, and hands back the sums."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from ppl.blocks.base.factor import Factor, Natural
from ppl.codegen.emit.source import load
from ppl.distributed.parts import Part
from ppl.distributed.rounds import Key
from ppl.inference.adjusted import Adjusted
from ppl.inference.problem import Factors, Outline

_module = lru_cache(maxsize=64)(load)


@dataclass(frozen=True, kw_only=True)
class _Tally(Adjusted):
    """Takes note of its natural parameters, which are only one partition's, and stays as it is."""

    def updated(self, natural: Natural) -> Factor:
        self.adjust(natural)
        return self.plain


@dataclass(frozen=True)
class Task:
    source: str
    summed: frozenset[str]
    wanted: tuple[Key, ...]
    local_steps: int

    def run(self, part: Part, outline: Outline, q: Factors) -> tuple[tuple[dict[str, Any], float], dict[Key, Factor]]:
        """The rows' share of each shared block's natural parameters and of the bound, and their own factors."""
        module, sums = _module(self.source), {name: dict[Any, Any]() for name in self.summed}
        data = copy.copy(part.problem(outline).data)  # another task may be on the same part
        data.local_steps = self.local_steps
        if self.source not in part.known:
            part.known[self.source] = module.prepare(data)
        tallies = {name: _Tally.by(partial(_noted, sums[name]), q[name]) for name in self.summed}
        result = module.sweep(data, part.known[self.source], {**q, **tallies})
        q, score = result if isinstance(result, tuple) else (result, None)
        solved = {(name, is_scored): (score.q if is_scored else q)[name] for name, is_scored in self.wanted}
        return (sums, score.bound if score else 0.0), {key: f.having(**f.arrays) for key, f in solved.items()}


def _noted(sums: dict[Any, Any], natural: Natural) -> Natural:
    sums.update(natural)
    return natural
