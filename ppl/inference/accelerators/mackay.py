"""Longer steps for the precision of latent Gaussians (MacKay, 1992).

A precision's update divides its shape by squared means plus variances. Where the data says little, those variances only
echo the precision that they were solved with, and it crawls. Taking them to shrink in proportion as it grows gives a
step with the same fixed point.
"""

from __future__ import annotations

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.codegen.plan.sweep import blocks_read
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import Term, sum_of
from ppl.distributions import Gamma, InverseGamma
from ppl.inference.accelerators.base import Accelerator, MomentReader
from ppl.inference.piecewise import piecewise
from ppl.inference.problem import Factors, Problem
from ppl.ir.rewrite import walk
from ppl.ir.statistics import ProductOfDeviations
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array

# A leap multiplies a precision by no more than this. None is taken in the first sweeps, while what it governs forms.
LONGEST, SWEEPS_BEFORE = 2.0, 3
# How the share of a leap that is taken changes with a failure, and with each sweep.
SETBACK, RECOVERY = 0.3, 1.02


def is_gamma(block: Block) -> bool:
    """Whether a precision is gamma under q, with a shape and a rate as the factor's two arrays."""
    family = block.exponential_family(block.variables[0]) if len(block.variables) == 1 else None
    return family is not None and family.kind in (Gamma, InverseGamma)


def shape_and_rate(factor: Factor) -> tuple[Array, Array]:
    shape, rate = factor.arrays.values()
    return shape, rate


def with_rate(factor: Factor, rate: Array) -> Factor:
    return factor.having(
        **dict(zip(factor.arrays, (shape_and_rate(factor)[0], piecewise(np.asarray, rate)), strict=True))
    )


def _echoes(analysis: Analysis) -> dict[str, list[Term]]:
    """Find the variances in the update of each precision that governs no data."""
    found = {}
    for block in filter(is_gamma, analysis.blocks):
        factors = [name for name, terms in analysis.joint.terms.items() if any(map(block.is_in, terms))]
        terms = [term for terms in analysis.updates[block.name].values() for term in terms]
        variances = [
            t
            for t in terms
            if any(
                isinstance(n, ExpectedStatistic) and isinstance(n.statistic, ProductOfDeviations) for n in walk(t.expr)
            )
        ]
        if variances and all(analysis.graph[name].kind == "latent" for name in factors):
            found[block.name] = variances
    return found


class MacKayUpdate(Accelerator):
    """MacKay's fixed-point step for each gamma precision that governs only latent Gaussians."""

    def __init__(self, problem: Problem, held: frozenset[str]) -> None:
        super().__init__(problem, held)
        self.echoes = problem.compiler.once((problem.analysis, MacKayUpdate), lambda: _echoes(problem.analysis))
        self._memory |= {"rest": SWEEPS_BEFORE, "before": {}, "power": 1.0}

    def began(self, start: Factors) -> None:
        solved = (name for name in self.echoes if name not in self.held and len(start[name].arrays) == 2)
        self._memory["before"] = {name: np.divide(*shape_and_rate(start[name])) for name in solved}

    def failed(self) -> None:
        self._memory["power"] *= SETBACK

    def proposal(self, swept: Factors, ahead: Factors) -> Factors | None:
        moments, leapt = MomentReader(self.problem, swept), {}
        for name, before in self._memory["before"].items() if self.is_rested() else ():
            terms = self.echoes[name]
            if all(swept[block].arrays for term in terms for block in blocks_read(term)):
                shape, rate = shape_and_rate(swept[name])
                echo = -moments(sum_of(terms), *self.problem.plan.blocks[name].batch_axes)
                ratio = np.nan_to_num((1 - before * echo / shape) / (1 - echo / rate), nan=1.0)
                leapt[name] = with_rate(
                    ahead[name],
                    shape_and_rate(ahead[name])[1] / ratio.clip(1 / LONGEST, LONGEST) ** self._memory["power"],
                )
        self._memory["power"] = min(1.0, self._memory["power"] * RECOVERY)
        return {**ahead, **leapt} if leapt else None
