"""A posterior after linear response. The blocks that it ties together become one factor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from scipy.linalg import block_diag

from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Marginal
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.distributions.constraints import SIMPLEX
from ppl.errors import UncorrectedWarning, listed, warn
from ppl.inference.problem import Solution
from ppl.inference.response import Response, affordable, correctable, respond, unsuited
from ppl.ir.statistics import ProductOfDeviations, Statistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.groups import ResponseGroup
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import Withheld, on_rows
from ppl.posterior.marginals.corrected_marginal import CorrectedMarginal, reflected, transport
from ppl.posterior.marginals.quantity import Quantity


@dataclass(frozen=True, eq=False)
class Correction:
    """The variables of `response` are corrected together. Any other is corrected when it is first asked for."""

    solution: Solution
    response: Response
    _asked: dict[frozenset[str], tuple[Response, JointPosterior]] = field(default_factory=dict, repr=False)

    @cached_property
    def _plain(self) -> JointPosterior:
        return JointPosterior.of(self.solution)

    @cached_property
    def posterior(self) -> JointPosterior:
        return _corrected(self._plain, self.response)

    def reaches(self, names: Iterable[str]) -> bool:
        """No variable waits for the first read of its spread: `about` corrects it, or warns, at once."""
        return False

    def about(self, names: Iterable[str]) -> JointPosterior:
        """A posterior in which these variables are corrected together. It warns of any that cannot be."""
        wanted = frozenset(names).intersection(correctable(self.solution.problem))
        response, posterior = self.response, self.posterior
        if wanted.difference(response.names, response.refused):
            if wanted not in self._asked:
                response = respond(self.solution, wanted)
                self._asked[wanted] = response, _corrected(self._plain, response)
            response, posterior = self._asked[wanted]
        for name in sorted(wanted.intersection(response.refused)):
            message = f"The spread of {name!r} is not corrected: {response.refused[name]}."
            warn(message, UncorrectedWarning)
        return posterior

    def without_rows(self) -> Correction:
        """What a file that has no rows must keep of it."""
        return Correction(self.solution, _off_rows(self.response, self.solution))

    def notes(self) -> tuple[str, ...]:
        names, refused = self.response.names, self.response.refused
        waiting = [name for name in correctable(self.solution.problem) if name not in (*names, *refused)]
        return (
            *([f"Corrected: {listed(names)}"] if names else []),
            *([f"Corrected only when read as fit[name], and not here: {listed(waiting)}"] if waiting else []),
            *(f"Not corrected: {name!r}, as {reason}" for name, reason in refused.items()),
        )


@dataclass(frozen=True, eq=False)
class DefaultCorrection:
    """The linear response that a fit makes unasked, where it is affordable, when a spread is first read."""

    solution: Solution
    plain: JointPosterior
    saved: Response | None = None
    """The response of the variables that are corrected together, if the fit has no rows to find it from."""
    _made: dict[frozenset[str], JointPosterior] = field(default_factory=dict, repr=False)

    @cached_property
    def _affordable(self) -> tuple[list[str], list[str]]:
        if self.saved:
            return list(self.saved.names), []
        problem = self.solution.problem
        is_whole = self.plain.stems_from(self.solution) and self.plain.graph is problem.graph
        has_rows = not any(isinstance(values, Withheld) for values in problem.dataset.values.values())
        return affordable(self.solution) if is_whole and has_rows else ([], [])

    @cached_property
    def response(self) -> Response | None:
        together = self._affordable[0]
        return self.saved or (respond(self.solution, together) if together else None)

    @cached_property
    def posterior(self) -> JointPosterior:
        return _corrected(self.plain, self.response) if self.response else self.plain

    def reaches(self, names: Iterable[str]) -> bool:
        """Whether it tries to correct any of these variables."""
        return not {*self._affordable[0], *self._affordable[1]}.isdisjoint(names)

    def about(self, names: Iterable[str]) -> JointPosterior:
        """Return the posterior in which to read a function of these variables."""
        if alone := frozenset(names).intersection(self._affordable[1]):
            if alone not in self._made:
                self._made[alone] = _corrected(self.plain, respond(self.solution, alone))
            return self._made[alone]
        return self.posterior if self.reaches(names) else self.plain

    def without_rows(self) -> Correction | None:
        """What a file that has no rows must keep of it: the response of each variable that does not lie on them."""
        names = [name for name in self._affordable[0] if name not in on_rows(self.plain.graph)]
        response = self.response if names == self._affordable[0] else respond(self.solution, names)
        return Correction(self.solution, response) if response and response.names else None

    def notes(self) -> tuple[str, ...]:
        if unsuited(self.solution) or self.solution.refinement:
            return ()
        alone, tried = self._affordable[1], self._affordable[0]
        others = [name for name in correctable(self.solution.problem) if name not in (*alone, *tried)]
        refused = self.response.refused if self.response else {}
        return (
            *([f"Corrected only when read as fit[name], and not here: {listed(alone)}"] if alone else []),
            *([f"fit.linear_response() corrects the spread of {listed(others)}"] if others else []),
            *(f"Not corrected: {name!r}, as {reason}" for name, reason in refused.items()),
        )


def correction_of(
    solution: Solution, posterior: JointPosterior, given: Correction | None
) -> Correction | DefaultCorrection:
    """Return a fit's correction. One that is `given` with a posterior which lacks it was made unasked, and saved."""
    if given and (not given.response.names or any(factor.own for factor in posterior.factors)):
        return given
    return DefaultCorrection(solution, posterior, given.response if given else None)


def uncorrected_rows(posterior: JointPosterior) -> JointPosterior:
    """Return a posterior whose linear response, if it has one, leaves out the variables that lie on the rows."""
    for factor in posterior.factors:
        if isinstance(factor.block, ResponseGroup) and factor.source:
            return _corrected(posterior.untied(), _off_rows(factor.block.response, factor.source))
    return posterior


def _off_rows(response: Response, solution: Solution) -> Response:
    graph, hidden = solution.problem.graph, on_rows(solution.problem.graph)
    sizes = [math.prod(map(solution.problem.data.size, plates_of(graph[name]))) for name in response.names]
    kept = np.flatnonzero(np.repeat([name not in hidden for name in response.names], sizes))
    direct, settled = (matrix[np.ix_(kept, kept)] for matrix in (response.direct, response.settled))
    return Response(tuple(name for name in response.names if name not in hidden), direct, settled, response.refused)


def _corrected(posterior: JointPosterior, response: Response) -> JointPosterior:
    tied = tuple(part for part in posterior.factors if not set(part.names).isdisjoint(response.names))
    if not tied:
        return posterior
    blocks = tuple(part.solvable for part in tied)
    block = ResponseGroup(tuple(unknown for each in blocks for unknown in each.unknowns), blocks, response)
    alone = replace(
        posterior, factors=tuple(replace(part, covered={}, needed={}) for part in tied), dataset=_unseen(posterior)
    )
    identity = tied[0].cache.identity[0], f"corrected {response.names}"
    tables = FactorCache(identity, cast(Callable[[], Factor], partial(_Joint, alone, block, response)))
    covered = {plate: mask for part in tied for plate, mask in part.covered.items()}
    merged = FittedFactor(block, tables, tuple(name for part in tied for name in part.names), covered, tied[0].source)
    merged = replace(merged, needed={name: mask for part in tied for name, mask in part.needed.items()}, own=tied)
    return replace(posterior, factors=(*(part for part in posterior.factors if part not in tied), merged))


def _unseen(posterior: JointPosterior) -> Dataset:
    """The data with no partly seen variable, so that each is read from its factor alone."""
    values = {name: array for name, array in posterior.dataset.values.items() if name not in posterior.dataset.seen}
    return replace(posterior.dataset, values=values, seen={})


@dataclass(frozen=True)
class _Joint:
    """The corrected joint factor. A draw is one from q, stretched about its mean."""

    plain: JointPosterior
    block: ResponseGroup
    response: Response

    def _part(self, name: str) -> FittedFactor:
        return next(part for part in self.plain.factors if name in part.block.variables)

    @cached_property
    def _sd(self) -> dict[str, Array]:
        """An entry with no finite spread takes no part."""
        variances = {name: self._part(name).marginal(name).var() for name in self.response.names}
        return {name: np.sqrt(np.where(np.isfinite(var), var, 0.0)) for name, var in variances.items()}

    @cached_property
    def _entries(self) -> dict[str, slice]:
        ends = np.cumsum([sd.size for sd in self._sd.values()])
        return {name: slice(end - sd.size, end) for (name, sd), end in zip(self._sd.items(), ends, strict=True)}

    @cached_property
    def _before(self) -> Array:
        """q's correlations. A tilt finds those of the part of each variable that is linear in the statistics."""
        before = _correlation(self.response.direct)
        for name in (name for name in self._sd if self.block.unknown(name).support is SIMPLEX):
            each = Quantity.named(self.plain, name).derived().cov()
            whole = block_diag(*each.reshape(-1, *each.shape[-2:]))
            before[self._entries[name], self._entries[name]] = _correlation(whole)
        return before

    @cached_property
    def _after(self) -> Array:
        return self._before + self.response.settled - self.response.direct

    @cached_property
    def _stretch(self) -> Array:
        return transport(self._before, self._after) - np.eye(len(self._before))

    def expect(self, statistic: Statistic) -> Array:
        """The covariance of two variables, over the axes of the one and then of the other."""
        _, x, y = statistic
        scale = np.multiply.outer(self._sd[x], self._sd[y])
        return self._after[self._entries[x], self._entries[y]].reshape(scale.shape) * scale

    def marginal(self, name: str) -> Marginal:
        plain = self._part(name).marginal(name)
        if name not in self._sd:
            return plain
        shape = self._sd[name].shape or (1,)
        whole = self.expect(ProductOfDeviations(name, name)).reshape(2 * (int(np.prod(shape[:-1])), shape[-1]))
        along_last = np.einsum("aiaj->aij", whole).reshape(*shape, shape[-1]).copy()
        diagonal = np.einsum("...ii->...i", along_last)
        diagonal[...] = np.where(self._sd[name] > 0, np.maximum(diagonal, 0.0), plain.var())
        return CorrectedMarginal(
            plain, self.block.unknown(name).support, diagonal.reshape(self._sd[name].shape), along_last
        )

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        drawn = {name: draws for part in self.plain.factors for name, draws in part.factor.draw(rng, n).items()}
        scores = (
            np.where(sd > 0, drawn[name] - self._part(name).marginal(name).mean(), 0.0) / np.where(sd > 0, sd, 1.0)
            for name, sd in self._sd.items()
        )
        moves = np.hstack([score.reshape(n, -1) for score in scores]) @ self._stretch
        for name, sd in self._sd.items():
            moved = drawn[name] + moves[:, self._entries[name]].reshape(n, *sd.shape) * sd
            drawn[name] = reflected(moved, self.block.unknown(name).support)
        return drawn

    stream = Factor.stream

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> None:
        return None

    def path(self, name: str) -> Array:
        return Quantity.named(self.plain, name).path()

    def filtered(self, name: str) -> Marginal:
        return Quantity.named(self.plain, name).filtered()


def _correlation(covariance: Array) -> Array:
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    scale = np.outer(sd, sd)
    return np.divide(covariance, scale, out=np.eye(len(sd)), where=scale > 0)
