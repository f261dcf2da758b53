"""Scores that average over seeded draws: log p(member) is about the log of the mean of p(member | draw).

Every member sees the same draws of what the fit knows. What is new is integrated out given each draw if it can be, and
is otherwise drawn with a seed that comes from its label. So a score does not depend on the batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy import special

from ppl.blocks.base.algebra import MarginalMean
from ppl.data.given import plates_of
from ppl.data.labels import label_at
from ppl.data.steps import previous_steps
from ppl.distributions import Distribution
from ppl.graph.model import Variable
from ppl.ir.nodes import Axis, Delta, Expr
from ppl.ir.rewrite import substitute, transform
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.integrals import COST_OF_INTEGRAL, at_entries, nesting
from ppl.posterior.joint.draws import DRAW, drawn
from ppl.posterior.joint.evaluator import ROWS, Evaluator, fixed
from ppl.posterior.joint.given import as_points
from ppl.posterior.joint.posterior import COMPUTED, JointPosterior, padded
from ppl.posterior.predict.members import NewMembers, Rule

FEW_DRAWS, MANY_DRAWS, MOST_DRAWS = 512, 8192, 65_536
# How many numbers the draws of a batch, or their densities, may take.
MOST_NUMBERS = 2**22


class Estimate(NamedTuple):
    """Estimates of some members' log densities, and the effective number of draws behind each (Kish, 1965)."""

    log_density: Array
    effective: Array
    draws: int

    @property
    def error(self) -> Array:
        """The standard error, in nats."""
        return np.asarray(np.sqrt(np.maximum(1 / self.effective - 1 / self.draws, 0.0)))


@dataclass(frozen=True)
class MonteCarlo:
    """The log `density` of each member given a draw, and the new variables that are `drawn` along with the fitted."""

    members: NewMembers
    density: Expr
    drawn: frozenset[str]

    @staticmethod
    def of(members: NewMembers, draws_own: bool) -> MonteCarlo | None:
        """The average for these members. `draws_own` allows draws of own latents that cannot be summed out."""
        posterior = members.posterior
        if density := given_a_draw(members, _key):
            return MonteCarlo(members, density, frozenset())
        if members.has_gaps_to_fill or (members.has_other_latents and not draws_own):
            return None
        try:
            density = members.density(whole_values(posterior))
        except Inexact:
            return None
        return MonteCarlo(members, drawn(posterior, density), density.names)

    def estimate(self, entries: Array, draws: int) -> Estimate:
        """The estimates for the members at some flat positions."""
        stored = (f.sample.count(f.names) for f in self.members.posterior.factors if f.sample and not self.drawn)
        draws = min([draws, *stored])  # going through stored draws again helps only with fresh ones beside them
        posterior, sums = self.members.posterior, np.full((2, len(entries)), -np.inf)
        rows = max(math.prod(map(posterior.size, plates_of(posterior.graph[name]))) for name in posterior.observed)
        step = max(1, MOST_NUMBERS // (rows * COST_OF_INTEGRAL ** nesting(self.density)))
        for size, batch in self._batches(draws):
            for start in range(0, size, step):
                some = {name: values[start : start + step] for name, values in batch.items()}
                evaluator = Evaluator(posterior).given(some, {DRAW.plate: min(step, size - start)})
                logs = at_entries(evaluator, self.density, self.members.axes, entries, [DRAW])
                sums = np.logaddexp(sums, [special.logsumexp(power * logs, axis=-1) for power in (1, 2)])
        with np.errstate(invalid="ignore"):
            effective = np.nan_to_num(np.exp(2 * sums[0] - sums[1]), nan=1.0)
        return Estimate(sums[0] - math.log(draws), effective, draws)

    def _batches(self, draws: int) -> Iterator[tuple[int, dict[str, Array]]]:
        """The draws a few at a time, with how many each batch has."""
        posterior = self.members.posterior
        needed = posterior.graph.ancestry(posterior.observed)
        factors = {number: factor for number, factor in enumerate(posterior.factors) if needed & {*factor.names}}
        entries = max((factor.entries for factor in factors.values()), default=1)
        size = int(np.clip(2 ** math.floor(math.log2(MOST_NUMBERS / entries)), 1, FEW_DRAWS))
        streams = {
            number: factor.factor.stream(np.random.default_rng([1, number]), draws, size, factor.names)
            for number, factor in factors.items()
        }
        for start in range(0, draws, size):
            fitted = {number: next(stream) for number, stream in streams.items()}
            count = min(size, draws - start)
            batch = {_key(n, name): each[name] for n, each in fitted.items() for name in factors[n].names}
            yield count, batch | (self._with_new(fitted, start, count) if self.drawn else {})

    def _with_new(self, fitted: dict[int, dict[str, Array]], start: int, size: int) -> dict[str, Array]:
        """The draws of each unknown that the density reads: its factor's where it has one, and else its prior's."""
        posterior, found = self.members.posterior, dict[str, Array]()
        needed = posterior.graph.ancestry(self.drawn)
        for variable in posterior.graph.of_kind("latent", "observed", "param"):
            name, origins = variable.name, posterior.origins(variable.name)
            if name in needed and origins != ["data"]:
                evaluator = Evaluator(posterior).given(found, {DRAW.plate: size})
                shape = evaluator.shape((DRAW, *variable.axes))
                values = np.zeros(shape, np.intp if variable.ranges_over else float)
                for origin in reversed(origins):
                    if isinstance(origin, int):
                        mask = posterior.factors[origin].entries_of(name, plates_of(variable))
                        np.copyto(values, padded(fitted[origin][name], shape), "unsafe", mask)
                    elif origin == "data":
                        np.copyto(values, posterior.dataset.values[name], "unsafe", posterior.dataset.seen[name])
                if origins[-1] == "prior":
                    _draw_by_label(evaluator, variable, values, start, self.members.axes)
                found[f"draws of {name}"] = values
        return found


def _draw_by_label(evaluator: Evaluator, variable: Variable, values: Array, seed: int, members: Sequence[Axis]) -> None:
    """Fill in the draws of each entry that no factor covers, from a generator that is seeded by what the entry is."""
    posterior, axes = evaluator.posterior, variable.batch_axes
    entries = np.argwhere(~posterior.covers(variable.name))
    names = [_names(posterior, axis.plate, {member.plate for member in members}) for axis in axes]
    at = {axis: fixed(f"entries along {number}", ROWS) for number, axis in enumerate(axes)}
    depth = np.zeros(len(entries), np.intp)
    if variable.first:
        depth = Sequences(posterior.dataset.previous(variable.plates[-1])).positions[1][entries[:, -1]]
    for step in np.unique(depth):
        some, prior = entries[depth == step], variable.distributions[-1 if step >= variable.order else 0]
        codes = {f"entries along {number}": each for number, each in enumerate(some.T)}
        here = evaluator.given({f"draws of {variable.name}": values, **codes}, {ROWS.plate: len(some)})
        arguments = [
            here.value(substitute(drawn(posterior, getattr(prior, name)), at), (ROWS, DRAW, *prior.event[:rank]))
            for name, rank in ((name, each.constraint.rank) for name, each in prior.parameters().items())
        ]
        for entry, *own in zip(some, *arguments, strict=True):
            text = ascii([variable.name, *(each[code] for each, code in zip(names, entry, strict=True))])
            values[(slice(None), *entry)] = prior.draw(np.random.default_rng([2, seed, crc32(text.encode())]), *own)


def _names(posterior: JointPosterior, plate: str, members: set[str]) -> list[object]:
    """What tells the entries of a plate apart within one member, whatever else is in the batch."""
    lineage, size = posterior.graph.lineage(plate), posterior.size(plate)
    owners = np.arange(size)
    if members.isdisjoint(lineage):
        return [label_at(posterior.dataset.labels[plate], code) for code in range(size)]
    for inner in takewhile(lambda each: each not in members, reversed(lineage)):
        owners = posterior.dataset.parents[inner][owners]
    return list(Sequences(previous_steps(owners)).positions[1].tolist())


def _key(number: int, name: str) -> str:
    return f"draws in factor {number} of {name}"


def given_a_draw(members: NewMembers, key: Callable[[int, str], str]) -> Expr | None:
    """Each member's log density given a draw of the factors, with all that they do not cover integrated out.

    It reads the draws of a factor's variable as the `fixed` array that `key` names. `None` if it has no closed form.
    """
    posterior = members.posterior
    points = replace(posterior, factors=tuple(map(as_points, posterior.factors)))
    density = replace(members, posterior=points).closed_form(most_integrals=1)

    def at_draw(node: Expr) -> Expr:
        if not isinstance(node, ExpectedStatistic) or not isinstance(node.statistic, MarginalMean):
            return node
        name = key(int(node.block), node.statistic.variable)
        if posterior.graph[node.statistic.variable].ranges_over:
            return Delta(fixed(name, DRAW, *node.at[:-1]), node.at[-1])
        return fixed(name, DRAW, *node.at)

    # The table of a recursion along a chain cannot be given draws.
    return None if density is None or COMPUTED in density.blocks else transform(density, at_draw)


def whole_values(posterior: JointPosterior) -> Rule:
    """The rule that gives a value its own log density, which a vector that is partly missing does not have."""

    def rule(variable: Variable, distribution: Distribution, x: Expr) -> Expr:
        seen = posterior.dataset.seen.get(variable.name, np.ones((), bool))
        event = tuple(range(len(variable.batch_axes), seen.ndim))
        if (seen.any(event) != seen.all(event)).any():
            raise Inexact
        return distribution.log_density(x)

    return rule
