"""What a partition does in one round: it runs the generated code on its rows, and hands back the sums."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from ppl.codegen.source import load
from ppl.factors.adjusted import Adjusted
from ppl.factors.base import Array, Factor, Natural, Statistic
from ppl.inference.problem import Factors, Outline, Problem
from ppl.inference.start.centres import centres
from ppl.inference.threads import workers
from ppl.partitioned.parts import Part
from ppl.partitioned.rounds import Key
from ppl.partitioned.scheduler import Bag

Sums = dict[tuple[str, Statistic], Any]
"""The rows' share of each natural parameter, by block and statistic, and of the `BOUND`."""
BOUND: tuple[str, Statistic] = ("", ())
Kept = Mapping[Key, Mapping[str, Array]]

_module = lru_cache(maxsize=64)(load)


@dataclass(frozen=True, kw_only=True)
class Spread(Factor):
    """Stands on the driver for a factor whose copies lie with their partitions.

    What they hold is the result of pure tasks, so Dask can compute it again if a worker is lost. With no `bag` the
    copies are at their start, which favours no state.
    """

    copies: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    bag: Bag = field(default=None, repr=False, compare=False)
    key: Key = ("", False)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("Only its partitions can read this factor.")

    updated = compute = at = draw = marginal = modes = _refuse


@dataclass(frozen=True)
class Parcel:
    """Factors as a task is given them: the shared ones whole, and for each other one where to find it."""

    shared: Factors
    local: Mapping[str, tuple[int, Key] | None]
    """Which of the task's further arguments holds it, and under what key."""
    transient: frozenset[str]

    @staticmethod
    def of(q: Factors, transient: frozenset[str]) -> tuple[Parcel, list[Bag]]:
        spread = {name: factor for name, factor in q.items() if isinstance(factor, Spread)}
        bags = {id(factor.bag): factor.bag for factor in spread.values() if factor.bag is not None}
        local = {n: None if f.bag is None else (list(bags).index(id(f.bag)), f.key) for n, f in spread.items()}
        shared = {name: _plain(factor) for name, factor in q.items() if name not in spread}
        return Parcel(shared, local, transient), list(bags.values())

    def opened(self, problem: Problem, kept: tuple[Kept, ...]) -> dict[str, Factor]:
        q = dict(self.shared)
        for block in (block for block in problem.analysis.blocks if block.name in self.local):
            blank = q[block.name] = block.prepare(problem.data)
            if place := self.local[block.name]:
                q[block.name] = blank.having(**kept[place[0]][place[1]])
            elif block.name not in self.transient:
                q[block.name] = blank.at(centres(problem).of)
        return q


def _plain(factor: Factor) -> Factor:
    """How an update is adjusted is the driver's business."""
    return _plain(factor.plain) if isinstance(factor, Adjusted) else factor


@dataclass(frozen=True, kw_only=True)
class _Tally(Adjusted):
    """Takes note of its natural parameters, which are only one partition's, and stays as it is."""

    def updated(self, natural: Natural) -> Factor:
        self.adjust(natural)
        return self.plain


@dataclass(frozen=True)
class Errand:
    source: str
    parcel: Parcel
    summed: frozenset[str]
    wanted: tuple[Key, ...]
    local_steps: int

    def run(self, part: Part, outline: Outline, *kept: Kept) -> tuple[Sums, Kept]:
        problem, module, sums = part.problem(outline), _module(self.source), Sums()

        def tally(name: str, factor: Factor) -> Factor:
            def note(natural: Natural) -> Natural:
                sums.update(((name, statistic), value) for statistic, value in natural.items())
                return natural

            return _Tally(copies=factor.copies, shape=factor.shape, blanks={"plain": factor}, adjust=note).of(
                plain=factor
            )

        with in_a_task():
            q = self.parcel.opened(problem, kept)
            if self.source not in part.known:
                part.known[self.source] = module.prepare(problem.data)
            data = copy.copy(problem.data)  # another task may be on the same part
            data.local_steps = self.local_steps
            result = module.sweep(
                data, part.known[self.source], q | {name: tally(name, q[name]) for name in self.summed}
            )
        q, score = result if isinstance(result, tuple) else (result, None)
        if score:
            sums[BOUND] = score.bound
        return sums, {
            (name, is_scored): dict((score.q if is_scored else q)[name].arrays) for name, is_scored in self.wanted
        }


def added(left: Sums, right: Sums) -> Sums:
    with np.errstate(all="ignore"):
        return {key: left[key] + right[key] for key in left}


@contextmanager
def in_a_task() -> Iterator[None]:
    """Dask supplies the parallelism, so each task keeps to one thread."""
    with workers(1), np.errstate(all="ignore"):
        yield
