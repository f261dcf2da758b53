"""The warm-up: stages that each take some draws, and then fit the sites or the metric to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.codegen.runtime.workspace import Mapper
from ppl.inference.hamiltonian.metric import Metric, fitted_metric, fitted_scales
from ppl.inference.hamiltonian.nuts import NoUTurnChain, PathPlan
from ppl.inference.hamiltonian.target import Records, Watched
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Vector

FEWEST_IN_STAGE, LONG_WARM_UP = 4, 150
# One call of the kernel takes about this many nanoseconds, so that Ctrl-C is heard, and records this many numbers.
LONGEST_CALL, MOST_RECORDED = 2e8, 2**22
# Paths that diverge more often than this get shorter steps.
TOLERATED_DIVERGENCES, CAUTIOUS_ACCEPTANCES = 0.004, (0.9, 0.96)
# Paths are added between draws until no coordinate has a higher autocorrelation than this, as far as the limits allow.
MOST_CORRELATION, MOST_PATHS, MOST_NANOSECONDS_A_DRAW = 0.2, 10, 5e6
# Visits to a heavy tail are rare and long, and decide a standard deviation. So such a target gets more paths, if cheap.
HEAVY_KURTOSIS, PATHS_FOR_TAILS, NANOSECONDS_FOR_TAILS = 12.0, 8, 1e6
# A variable with no more entries than this may govern many others, so the metric always looks along its coordinates.
FEW_ENTRIES = 12
# No data holds a draw this many times from 1.
FURTHEST = 1e30


class Adaptation:
    """The adaptation of all chains together. They pool their draws to tune the sites and the metric."""

    def __init__(self, chains: Sequence[NoUTurnChain], mapper: Mapper) -> None:
        self.chains, self.target, self.plan, self._map = chains, chains[0].target, PathPlan(), mapper
        self._has_sites = False
        sizes = np.array([node.size for node in self.target.inputs.values()])
        self._few = np.flatnonzero(np.repeat(sizes <= FEW_ENTRIES, sizes))
        self._is_standardised = np.repeat([name in self.target.standardisers for name in self.target.inputs], sizes)
        for chain in chains:
            steepness = np.abs(chain.here()[Watched.GRADIENT][0])
            chain.metric = Metric.diagonal(1 / np.sqrt(1 + np.nan_to_num(steepness, posinf=0.0)))
            chain.find_step()

    def warm_up(self, length: int) -> Iterator[int]:
        """Take so many draws in all, and yield how many each batch had. Early paths are kept short."""
        own, sites, metric = self._own_scales, self._sites, self._metric
        # Each stage has its share of the draws, the depth of its paths, and what it fits. The rest tunes the step.
        stages = [(0.1, 5, own), (0.1, 5, own), (0.15, 6, sites), (0.1, 6, own), (0.3, 7, metric)]
        if length >= LONG_WARM_UP:
            stages = [(0.01, 5, own), (0.01, 5, own), (0.02, 5, own), (0.02, 5, own), (0.04, 6, sites), (0.02, 6, own)]
            stages += [(0.04, 6, metric), (0.06, 7, metric), (0.1, 8, sites), (0.08, 8, metric)]
            stages += [(0.14, 9, metric), (0.26, 10, metric)]
        left = length
        for share, depth, fit in stages:
            if (count := max(FEWEST_IN_STAGE, round(share * length))) <= left - FEWEST_IN_STAGE:
                left -= count
                yield from self._stage(count, depth, fit)
        if left:
            yield from self._stage(left, PathPlan.depth, self._paths)

    def _stage(self, count: int, depth: int, fit: Callable[[Records], None]) -> Iterator[int]:
        every, tables = math.ceil(count * len(self.target.watched) / MOST_RECORDED), []
        self.forget()
        for records in self.batches(count, replace(self.plan, depth=depth), 2 / (2 + np.arange(count)) ** 0.75):
            tables.append(records.table[:, ::every].copy())
            yield records.table.shape[1]
        records = Records(self.target.columns, np.concatenate(tables, 1))
        self._require_proper(records)
        if depth >= 9 and self.divergent_share > TOLERATED_DIVERGENCES and fit != self._paths:
            higher = (each for each in CAUTIOUS_ACCEPTANCES if each > self.plan.acceptance)
            self.plan = replace(self.plan, acceptance=next(higher, self.plan.acceptance))
        fit(records)
        for chain in self.chains if fit != self._paths else ():
            chain.find_step()

    def batches(
        self, count: int, plan: PathPlan, gains: Array | None = None, most: float = math.inf
    ) -> Iterator[Records]:
        """Yield so many draws of each chain, as chains x draws, and at `most` so many at a time."""
        done, longest = 0, self.target.program.work * plan.paths * 2**plan.depth / 8
        size = max(1, int(min(LONGEST_CALL / longest, MOST_RECORDED / len(self.target.watched), most)))
        while done < count:
            size = min(size, count - done)
            own = np.zeros(size * plan.paths) if gains is None else gains[done : done + size]
            tables = self._map(lambda chain: chain.advance(size, plan, own).table, self.chains)  # noqa: B023
            yield Records(self.target.columns, np.stack(list(tables)))
            done += size

    def forget(self) -> None:
        """Begin to count paths afresh."""
        for chain in self.chains:
            chain.paths = chain.leapfrogs = chain.divergences = 0

    @property
    def divergent_share(self) -> float:
        return sum(chain.divergences for chain in self.chains) / max(1, sum(chain.paths for chain in self.chains))

    def _own_scales(self, records: Records) -> None:
        """Chains that are still on their way are too unlike to pool."""
        for chain, x, g in zip(
            self.chains, *(_centred(records[key]) for key in (Watched.POSITION, Watched.GRADIENT)), strict=True
        ):
            chain.metric = Metric.diagonal(fitted_scales(x, g, chain.metric.scales, self.target.is_log))

    def _metric(self, records: Records) -> None:
        x, g = (np.vstack(list(_centred(records[key]))) for key in (Watched.POSITION, Watched.GRADIENT))
        metric = fitted_metric(x, g, fitted_scales(x, g, self.chains[0].metric.scales, self.target.is_log), self._few)
        for chain in self.chains:
            chain.metric = metric

    def _sites(self, records: Records) -> None:
        if not self.target.standardisers:
            return self._metric(records)
        settings: dict[Vector, Array | float] = {}
        for name, standardiser in self.target.standardisers.items():
            settings |= standardiser.settings(
                *(np.vstack(list(records[key, name])) for key in (Watched.FREE, Watched.SLOPE))
            )
        for chain in self.chains:
            chain.restandardise(settings)
            if not self._has_sites:
                chain.metric = Metric.diagonal(np.where(self._is_standardised, 1.0, chain.metric.scales))
        self._has_sites = True
        return None

    def _paths(self, records: Records) -> None:
        """Choose how many paths lie between two kept draws."""
        x = _centred(records[Watched.POSITION])
        correlations = np.nan_to_num(np.einsum("csi,csi->i", x[:, 1:], x[:, :-1]) / np.einsum("csi,csi->i", x, x))
        by_chance = math.sqrt(2 * math.log(self.target.size + 1) / (x.shape[0] * x.shape[1]))
        worst = float(correlations.max(initial=0.0))
        wanted = math.log(MOST_CORRELATION) / math.log(np.clip(worst - by_chance * (1 - worst), 0.01, 0.99))
        leapfrog = self.target.program.work + 3 * self.target.size + self.chains[0].metric.directions.size / 3
        each = leapfrog * np.mean([chain.leapfrogs / chain.paths for chain in self.chains])
        paths = min(math.ceil(wanted), MOST_PATHS, int(MOST_NANOSECONDS_A_DRAW / each))
        if any(_has_heavy_tails(draws) for draws in self.target.values(records).values()):
            paths = max(paths, min(PATHS_FOR_TAILS, int(NANOSECONDS_FOR_TAILS / each)))
        self.plan = replace(self.plan, paths=max(paths, 1))

    def _require_proper(self, records: Records) -> None:
        """A variable with an improper prior that no data holds wanders off for ever."""
        for unknown in (unknown for unknown in self.target.scope.moving if unknown.is_flat):
            sizes = np.abs(records[Watched.VALUE, unknown.name])
            if sizes.max(initial=0) > FURTHEST or (unknown.support.low == 0 and sizes.min(initial=1) < 1 / FURTHEST):
                raise Improper([unknown.name])


def _centred(draws: Array) -> Array:
    """Each chain is taken about its own mean, since chains may sit in different modes."""
    return np.asarray(draws - draws.mean(1, keepdims=True))


def _has_heavy_tails(draws: Array) -> bool:
    """Whether some entry of a small variable, or one entry in a hundred of a large one, has a high kurtosis."""
    squares = (draws - draws.mean((0, 1))) ** 2
    is_heavy = (squares**2).mean((0, 1)) > HEAVY_KURTOSIS * squares.mean((0, 1)) ** 2
    return bool(is_heavy.sum() > is_heavy.size // 100)
