"""Keeping draws in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.blocks.base.sample import LOG_JOINT, Sample
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.graph.limits import check_room
from ppl.inference.draws.labels import symmetries
from ppl.inference.problem import Problem
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

# Diagnostics follow this many of a variable's first entries, and this many more spread over the rest.
FIRST_TRACED, SPREAD_TRACED = 12, 20


class Recorder:
    """Takes one step of all chains at a time, so that what it holds is a whole sample at every moment."""

    def __init__(self, problem: Problem, length: int, chains: int, unknowns: Sequence[Unknown] = ()) -> None:
        """Given `unknowns`, it records those just as they come. Otherwise it records the problem's, and aligns them."""
        self.symmetries = [] if unknowns else symmetries(problem.analysis)
        unknowns = unknowns or list(problem.analysis.joint.unknowns.values())
        self.relabelled = {symmetry.plate: 0 for symmetry in self.symmetries}
        check_room(f"The traces of {length:,} draws", length * chains * (1 + len(unknowns)), "Take fewer `draws=`.")
        self.log_joints, self.length = np.empty((length, chains)), 0
        self.tallies = {unknown.name: _Moments(unknown, problem, length, chains) for unknown in unknowns}
        by_size = sorted(self.tallies, key=lambda name: self.tallies[name].bytes)
        held = np.cumsum([self.tallies[name].bytes * length * chains for name in by_size])
        half = thresholds.most_draw_bytes // 2
        self.thinned = frozenset(name for name, total in zip(by_size, held, strict=True) if total > half)
        each_step = chains * sum(self.tallies[name].bytes for name in self.thinned)
        self.stride = math.ceil(length / max(1, half // max(each_step, 1)))
        self.draws = {
            name: np.empty((len(range(0, length, self._stride(name))), chains, *tally.shape), tally.dtype)
            for name, tally in self.tallies.items()
        }

    def _stride(self, name: str) -> int:
        return self.stride if name in self.thinned else 1

    def add(self, states: Sequence[Mapping[str, Array]], log_joints: Sequence[float]) -> None:
        """The value of every unknown in each chain."""
        for chain, state in enumerate(states):
            self._keep({name: np.asarray(value)[None] for name, value in self._aligned(state).items()}, chain)
        self.log_joints[self.length] = log_joints
        self.length += 1

    def extend(self, runs: Sequence[Mapping[str, Array]], log_joints: Array) -> None:
        """Add several steps at once. Each chain's values have the steps first, and `log_joints` is steps x chains."""
        if self.symmetries:
            for step, row in enumerate(log_joints):
                self.add([{name: values[step] for name, values in run.items()} for run in runs], row)
            return
        for chain, run in enumerate(runs):
            self._keep(run, chain)
        self.log_joints[self.length : self.length + len(log_joints)] = log_joints
        self.length += len(log_joints)

    def _keep(self, run: Mapping[str, Array], chain: int) -> None:
        for name, values in run.items():
            self.tallies[name].add(values, self.length, chain)
            stride = self._stride(name)
            first, kept = -(-self.length // stride), values[-self.length % stride :: stride]
            self.draws[name][first : first + len(kept), chain] = kept

    def _aligned(self, state: Mapping[str, Array]) -> Mapping[str, Array]:
        for symmetry in self.symmetries:
            labels = symmetry.permutation(state, self.tallies[symmetry.guide].sums)
            if (labels != np.arange(len(labels))).any():
                state = symmetry.permuted(state, labels)
                self.relabelled[symmetry.plate] += 1
        return state

    def sample(self) -> Sample:
        arrays = {LOG_JOINT: self.log_joints[: self.length]}
        for name, tally in self.tallies.items():
            own = {
                **tally.moments(),
                "draws": self.draws[name][: math.ceil(self.length / self._stride(name))],
                "trace": tally.trace[: self.length],
                "traced": tally.traced,
            }
            arrays |= {f"{key} {name}": array for key, array in own.items()}
        return Sample(
            batch_axes=(),
            shape=(),
            arrays=arrays,
            variables=tuple(self.tallies),
            binary=frozenset(name for name, tally in self.tallies.items() if tally.is_binary),
            thinned=self.thinned,
            stride=self.stride,
            relabelled=dict(self.relabelled),
        )


class _Moments:
    """What one variable keeps of every draw: counts of states, or sums about its first value; and a few traces."""

    def __init__(self, unknown: Unknown, problem: Problem, length: int, chains: int) -> None:
        self.shape = tuple(problem.data.size(axis.plate) for axis in unknown.axes)
        self.states = problem.data.size(states_of(unknown)) if unknown.is_selector else 0
        self.is_binary = unknown.is_selector and unknown.states is None
        self.dtype = np.min_scalar_type(self.states) if self.states else np.dtype(float)
        self.bytes, self.count = math.prod(self.shape) * self.dtype.itemsize, 0
        self.sums = np.zeros((*self.shape, self.states), np.int32) if self.states else np.zeros(self.shape)
        self.squares, self.anchor = (np.zeros(() if self.states else self.shape) for _ in range(2))
        entries = math.prod(self.shape) if self.is_binary else self.sums.size
        spread = np.linspace(0, entries - 1, min(entries, SPREAD_TRACED)).astype(np.intp)
        self.traced = np.union1d(np.arange(min(entries, FIRST_TRACED)), spread)
        self.trace = np.empty((length, chains, len(self.traced)))

    def add(self, values: Array, step: int, chain: int) -> None:
        """Add the values that one chain took from this step on."""
        flat = values.reshape(len(values), -1)
        if self.states:
            for value in flat:
                self.sums.reshape(-1)[np.arange(value.size) * self.states + value.astype(np.intp)] += 1
        else:
            self.anchor = self.anchor if self.count else np.array(values[0])
            deviations = values - self.anchor
            self.sums += deviations.sum(0)
            self.squares += np.einsum("s...,s...->...", deviations, deviations)
        is_category = self.states and not self.is_binary
        entries, states = np.divmod(self.traced, self.states if is_category else 1)
        self.trace[step : step + len(flat), chain] = flat[:, entries] == states if is_category else flat[:, entries]
        self.count += len(flat)

    def moments(self) -> dict[str, Array]:
        mean = np.asarray(self.sums / self.count)
        if self.states:
            return {"mean": mean}
        with np.errstate(over="ignore", invalid="ignore"):  # the draws of an improper posterior wander off
            variance = np.nan_to_num(self.squares / self.count - mean**2, nan=np.inf, posinf=np.inf).clip(0)
        return {"mean": np.asarray(self.anchor + mean), "var": np.asarray(variance)}
