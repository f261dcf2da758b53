"""Linear response (Giordano, Broderick and Jordan, 2015): the covariances that q leaves out.

Add t x to the log joint, and the mean of y under the true posterior moves by t Cov(x, y). Under q, it moves by too
little while only x's own block is solved again, and by nearly the right amount once all the blocks have followed.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.conjugacy.refinement import rotating_factors
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import ANGLE
from ppl.errors import ModelError
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.response.linearised import Linearised, Tilt
from ppl.inference.response.overshoot import without_overshoot
from ppl.inference.response.tilts import added
from ppl.inference.run import climb, running
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

# Each entry costs one linear solve. This many are corrected unasked, and this many on request.
MOST_UNASKED, MOST_ASKED = 300, 3000
# A variance that grows more than this lies along a ridge of the ELBO, where the slope means nothing.
MOST_GROWTH = 1e4
PROBES = 2
# An entry usually takes this many sweeps, and Python's share of a sweep is worth this many operations.
SWEEPS_FOR_ENTRY, FLOPS_IN_OVERHEAD = 15, 2e5
# A variable that is read alone may have this many entries, and cost this many times what the summary may.
FEW_ENTRIES, MOST_OVERRUN = 12, 30
UNIDENTIFIED = "the bound has no clear peak in it, as when factors can rotate or trade their scales"


@dataclass(frozen=True)
class Response:
    """The matrices run over the entries of the variables in `names`, in order, in units of q's standard deviations."""

    names: tuple[str, ...]
    direct: Array
    """The covariance that q has."""
    settled: Array
    """The response with the dependences put back."""
    refused: Mapping[str, str]
    """Variables that cannot be corrected, each with the reason."""


def unsuited(solution: Solution) -> bool:
    """Whether the fit came from anything but sweeps that raise an ELBO."""
    return not solution.history


def polished(solution: Solution) -> Solution:
    """The slopes mean something only at a fixed point."""
    if unsuited(solution):
        raise ModelError("Linear response corrects a fit that has a bound. Fit with method='vb' and no `collapse=`.")
    if solution.converged:
        return solution
    with running(solution.problem):
        (last,) = deque(climb(CoordinateAscent(solution.problem, solution.factors), Options()), maxlen=1)
    if not last.converged:
        raise ModelError(
            f"Linear response needs a converged fit, and {len(last.history)} more sweeps did not give one. "
            "Go on with `model.fit(data, init=fit, max_sweeps=...)` first."
        )
    return replace(last, history=(*solution.history, *last.history))


def correctable(problem: Problem) -> list[str]:
    """Smallest first. A discrete variable's spread follows from its mean, and an exact block has lost nothing."""
    analysis = problem.analysis
    random = [block for block in analysis.blocks if not all(unknown.is_point for unknown in block.unknowns)]
    narrowed = [block for block in random if block.split or not analysis.bounded.isdisjoint(block.variables)]
    cut = (block for block in random if block in narrowed or any(analysis.coupled(block, other) for other in random))
    unknowns = [u for block in cut for u in block.unknowns if not u.is_point and not u.support.discrete]
    return [unknown.name for unknown in sorted(unknowns, key=lambda unknown: _entries(problem, unknown))]


def affordable(solution: Solution) -> tuple[list[str], list[str]]:
    """The variables to correct unasked: those that are corrected together, and those that are only when read alone.

    Each entry costs a linear solve. On large data that is worth it only for a few coefficients, whose spread is the
    likeliest to be cut by a split among Gaussians.
    """
    problem, analysis = solution.problem, solution.problem.analysis
    if not analysis.choices.refine or solution.refinement or not solution.converged or unsuited(solution):
        return [], []
    # The ELBO is all but flat along a rotation or a deflated direction, so no solve would settle.
    if analysis.choices.deflated or rotating_factors(analysis.joint):
        return [], []
    unknowns = [analysis.joint.unknowns[name] for name in correctable(problem)]
    entries = {u.name: _entries(problem, u) for u in unknowns if not _obstacle(problem, u, MOST_UNASKED)}
    most = thresholds.most_response_flops / (SWEEPS_FOR_ENTRY * (analysis.flops + FLOPS_IN_OVERHEAD))
    if most >= FEW_ENTRIES and problem.observations < thresholds.fewest_unrefined:
        return [name for name, total in zip(entries, accumulate(entries.values()), strict=True) if total <= most], []
    few = min(FEW_ENTRIES, MOST_OVERRUN * most)
    return [], [name for name, count in entries.items() if count <= few and analysis.joint.unknowns[name].is_real]


def respond(solution: Solution, names: Collection[str] | None = None) -> Response:
    """The linear response of these variables together. By default, of as many of the smallest as are cheap."""
    problem, budget = solution.problem, MOST_UNASKED if names is None else MOST_ASKED
    chosen, refused = [], {}
    for name in (name for name in correctable(problem) if names is None or name in names):
        unknown = problem.analysis.joint.unknowns[name]
        if reason := _obstacle(problem, unknown, budget if names else MOST_ASKED):
            refused[name] = reason
        elif _entries(problem, unknown) <= budget:
            chosen.append(name)
            budget -= _entries(problem, unknown)
    with running(problem):
        subjects = [_Subject(solution, name) for name in chosen]
        refused |= {each.name: "its posterior has no statistics to tilt" for each in subjects if not each.tilter}
        return _measured(solution, [subject for subject in subjects if subject.tilter], refused)


def _entries(problem: Problem, unknown: Unknown) -> int:
    return math.prod(problem.data.size(axis.plate) for axis in unknown.axes)


def _obstacle(problem: Problem, unknown: Unknown, budget: int) -> str | None:
    plates = {plate for axis in unknown.axes for plate in problem.graph.lineage(axis.plate)}
    if weighted := plates & problem.pattern.weighted:
        return f"each member of {min(weighted)!r} stands for several, which cannot be tilted one at a time"
    if unknown.support is ANGLE:
        return "it lies on a circle"
    if _entries(problem, unknown) > budget:
        return f"it has {_entries(problem, unknown):,} entries, and at most {MOST_ASKED:,} are corrected together"
    return None


class _Subject:
    """A variable that is tilted and read. An entry with no finite spread is neither."""

    def __init__(self, solution: Solution, name: str) -> None:
        self.name, self.block = name, solution.problem.analysis.expectation.block_of[name].name
        factor = solution.factors[self.block]
        sd = np.sqrt(factor.marginal(name).var())
        self.tilter, self.per_sd = factor.tilter(name), np.where(sd > 0, 1 / sd, 0.0)

    def tilt(self, weights: Array) -> Tilt:
        assert self.tilter
        return {self.block: self.tilter(weights * self.per_sd)}

    def tilts(self) -> Iterator[Tilt]:
        return (self.tilt(unit.reshape(self.per_sd.shape)) for unit in np.eye(self.per_sd.size))

    def read(self, q: Factors) -> Array:
        return np.ravel(np.where(self.per_sd > 0, q[self.block].marginal(self.name).mean() * self.per_sd, 0.0))


def _measured(solution: Solution, subjects: list[_Subject], refused: Mapping[str, str]) -> Response:
    if not subjects:
        return Response((), np.empty((0, 0)), np.empty((0, 0)), refused)
    rng = np.random.default_rng(0)
    probes = (_together(each.tilt(rng.standard_normal(each.per_sd.shape)) for each in subjects) for _ in range(PROBES))
    sweep = Linearised(solution.problem, solution.factors, probes)
    owners = np.repeat(np.arange(len(subjects)), [subject.per_sd.size for subject in subjects])
    direct, settled, kept = np.zeros((len(owners),) * 2), np.zeros((len(owners),) * 2), list[int]()

    def read(q: Factors) -> Array:
        return np.concatenate([subject.read(q) for subject in subjects])

    def fills(number: int) -> bool:
        for row, tilt in zip(np.flatnonzero(owners == number), subjects[number].tilts(), strict=True):
            try:
                slopes = sweep.settled(tilt, read)
            except Improper:
                return False
            if slopes is None or not 0 <= slopes[row] < MOST_GROWTH:
                return False
            direct[row], settled[row] = sweep.direct(tilt, read), slopes
        return True

    def among(matrix: Array, numbers: list[int]) -> Array:
        part = matrix[np.ix_(*[np.isin(owners, numbers)] * 2)]
        return (part + part.T) / 2

    for number in range(len(subjects)):
        if fills(number) and _is_covariance(among(settled, [*kept, number])):
            kept.append(number)
    lost = {subject.name: UNIDENTIFIED for number, subject in enumerate(subjects) if number not in kept}
    subjects, direct, settled = [subjects[n] for n in kept], among(direct, kept), among(settled, kept)
    if subjects and solution.problem.observations < thresholds.fewest_unrefined:
        ends = np.cumsum([subject.per_sd.size for subject in subjects])

        def shift(weights: Array) -> float | None:
            parts = zip(subjects, np.split(weights, ends), strict=False)
            tilt = _together(each.tilt(own.reshape(each.per_sd.shape)) for each, own in parts)
            return sweep.shift(tilt, lambda q: float(weights @ read(q)))

        settled = without_overshoot(direct, settled, shift)
    return Response(tuple(subject.name for subject in subjects), direct, settled, {**refused, **lost})


def _together(tilts: Iterable[Tilt]) -> Tilt:
    return reduce(lambda a, b: {name: added(a.get(name, {}), b.get(name, {})) for name in {**a, **b}}, tilts)


def _is_covariance(matrix: Array) -> bool:
    """Whether a matrix is a covariance. At a saddle of the ELBO, some direction has a negative variance."""
    return bool(np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > -1e-2)
