"""One Markov chain: the generated sweep, run on factors that settle at draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.drawing import DrawingFactor, Streams
from ppl.blocks.base.factor import Factor
from ppl.errors import DataError, ModelError, listed
from ppl.inference.init import Starter
from ppl.inference.mcmc.turns import turns_of
from ppl.inference.problem import Factors, Problem
from ppl.ir.evaluate import evaluate_named
from ppl.ir.nodes import ONE
from ppl.numerics.arrays import Array

# Members that all depend on one another take a pass over their terms each.
MOST_TURNS = 2000
# Past this, one draw of one block would take minutes.
MOST_FLOPS = 3e11


class Stretch(NamedTuple):
    """Some consecutive draws of all chains."""

    runs: Sequence[Mapping[str, Array]]
    """The values of each unknown in each chain, draws first."""
    log_joints: Array
    """Draws x chains."""


class Chain:
    """The state and the random streams of one chain of a Gibbs sampler."""

    def __init__(self, problem: Problem, q: Factors, seed: Sequence[int]) -> None:
        self.problem, self.streams, self.log_joint = problem, Streams(seed), math.nan
        self.q: dict[str, Any] = _drawing_from(self.streams, q)
        self.rng = np.random.default_rng([*seed, 1])

    @cached_property
    def _turns(self) -> dict[str, list[Problem]]:
        return turns_of(self.problem, self.q)

    @staticmethod
    def started(starter: Starter, seed: Sequence[int]) -> Chain:
        """A chain at a start of its own, found by the same rules as for any other method."""
        own = Starter(starter.problem, starter.options, _drawing_from(Streams([*seed, 2]), starter.context.blanks))
        return Chain(starter.problem, own.start(np.random.default_rng([*seed, 3])).q, seed)

    def put(self, values: Mapping[str, Array]) -> None:
        """Move some whole blocks to these values."""
        blocks = (block for block in self.problem.analysis.blocks if block.variables[0] in values)
        self.q |= {block.name: self.q[block.name].at(values) for block in blocks}

    def step(self) -> None:
        """Draw each conjugate block once. The sweep itself moves the last colour of a split block."""
        held = frozenset(block.name for block in self.problem.analysis.blocks if not block.is_conjugate)
        for block in self.problem.analysis.blocks:
            for turn, problem in enumerate(self._turns[block.name]):
                self.q[block.name] = problem.update(block, {**self.q, block.name: self.q[block.name].at_turn(turn)})
        q, score = self.problem.sweep(self.q, held)
        self.q, self.log_joint = dict(q), score.elbo
        if math.isnan(score.elbo):
            raise DataError(
                "A draw is too extreme to compute with. Rescale the data, or narrow any very vague prior that "
                "little data speaks to."
            )

    def values(self) -> dict[str, Array]:
        return {name: draws[0] for factor in self.q.values() for name, draws in factor.draw(self.rng, 1).items()}


def _drawing_from(streams: Streams, q: Mapping[str, Factor]) -> dict[str, DrawingFactor]:
    return {name: cast(DrawingFactor, factor).drawing_from(streams) for name, factor in q.items()}


def require_samplable(problem: Problem, blanks: Factors) -> None:
    for block in problem.analysis.blocks:
        for plate in sorted(_weighted(block, problem)):
            _require_countable(block, plate, problem)
        if (flops := block.cost(problem.analysis.sizes).flops) > MOST_FLOPS:
            raise ModelError(
                f"Gibbs sampling would need {flops:.0e} operations for one draw of {listed(block.variables)}. Use "
                "method='vb', or less data."
            )
        if (turns := _drawing_from(Streams(), blanks)[block.name].turns) > MOST_TURNS:
            raise ModelError(
                f"Gibbs sampling would need {turns:,} passes over the data for one draw of {listed(block.variables)}, "
                "whose copies depend on one another. Use method='vb', or less data."
            )


def _weighted(block: Block, problem: Problem) -> frozenset[str]:
    plates = (outer for u in block.unknowns for axis in u.batch_axes for outer in problem.graph.lineage(axis.plate))
    return problem.analysis.joint.weighted.intersection(plates)


def _require_countable(block: Block, plate: str, problem: Problem) -> None:
    """Repeated members can share one entry only if counts of their states tell all that other blocks need."""
    analysis, repeats = problem.analysis, block.repeats_drawn
    partners = (other for other in analysis.blocks if analysis.coupled(block, other))
    if repeats == ONE or block.split or any(plate in _weighted(other, problem) for other in partners):
        raise ModelError(
            f"The members of {plate!r} have weights or counts, so each repeat needs its own draw of "
            f"{listed(block.variables)}. Gibbs sampling can count repeats only for discrete variables that share no "
            "term with another latent of that plate. Give the repeated members one by one, or use method='vb'."
        )
    if (evaluate_named(repeats, problem.data).array % 1).any():
        raise ModelError(
            f"Gibbs sampling draws {listed(block.variables)} for each repeat of a member of {plate!r}, so the weights "
            "must be whole numbers. Round them, or use method='vb'."
        )
