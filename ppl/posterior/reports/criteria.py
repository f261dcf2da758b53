"""Watanabe's criteria, which hold for singular models too, where counting parameters does not."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl.errors import ConvergenceWarning, DataError, ModelError, check_whole, listed, warn
from ppl.inference.draws.mixing import LEAST_EFFECTIVE, MOST_R_HAT
from ppl.inference.likelihood import Likelihood
from ppl.inference.options import Options
from ppl.inference.tempering import tempered
from ppl.numerics.arrays import Array
from ppl.numerics.diagnostics import effective_size, r_hat
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.draws import batches
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.reports.comparison import require_proper

# The second temperature of the learning coefficient, as a multiple of the first power.
COOLER = 1.5


def waic(posterior: JointPosterior, plate: str | None, draws: int, seed: int) -> float:
    """The training loss plus the functional variance, for each observation (Watanabe, 2010)."""
    check_whole("draws", draws, 2)
    check_whole("seed", seed, 0)
    likelihood = Likelihood(posterior.graph, posterior.dataset, plate)
    names, is_counted = [variable.name for variable in likelihood.parameters], likelihood.counts > 0
    if not posterior.sources(frozenset(names)):
        raise ModelError(
            f"WAIC measures the spread of the parameters, but this fit gives none to any ({listed(names)}). Give them "
            "priors, and fit with method='vb' or method='gibbs'."
        )
    counts, done = likelihood.counts[is_counted], 0
    (mean, squares, exponentials), top = np.zeros((3, len(counts))), np.full(len(counts), -np.inf)
    for batch in batches(posterior, [(variable.ref, variable.axes) for variable in likelihood.parameters], draws, seed):
        for values in zip(*batch, strict=True):
            logs = _of_each(likelihood, dict(zip(names, map(np.asarray, values), strict=True)))[is_counted] / counts
            done, step = done + 1, logs - mean
            mean += step / done
            squares += step * (logs - mean)
            before, top = top, np.maximum(top, logs)  # np.logaddexp is many times slower than this
            exponentials = exponentials * np.exp(before - top) + np.exp(logs - top)
    return float(np.average(np.log(draws / exponentials) - top + squares / (draws - 1), weights=counts))


def _of_each(likelihood: Likelihood, values: dict[str, Array]) -> Array:
    with np.errstate(all="ignore"):
        solution = likelihood.posterior(values)
        try:
            return share(solution, solution.problem.analysis.joint.terms.keys(), [likelihood.plate])
        except Inexact:
            raise ModelError(
                f"WAIC needs independent observations, but {listed(likelihood.latents)} ties the members of "
                f"{likelihood.plate!r} together. Use ppl.wbic or ppl.compare, or score held-out data."
            ) from None


@dataclass(frozen=True)
class Tempered:
    """Draws of the loss, which is minus the log likelihood, where the likelihood has the power 1 / log n."""

    losses: Array
    power: float

    @staticmethod
    def of(likelihood: Likelihood, options: Options) -> Tempered:
        require_proper(likelihood.parameters, "WBIC")
        if params := [variable.name for variable in likelihood.parameters if variable.kind == "param"]:
            raise ModelError(f"WBIC averages over the parameters, so each needs a prior. Give one to {listed(params)}.")
        if (count := likelihood.counts.sum()) < 3:
            raise DataError(f"WBIC needs at least 3 observations, but {likelihood.plate!r} has {count:g}.")
        losses = -tempered(likelihood, 1 / math.log(count), options)
        agreement, effective = float(r_hat(losses)), float(effective_size(losses))
        if not np.isfinite(losses).all() or agreement > MOST_R_HAT or effective < LEAST_EFFECTIVE:
            warn(
                f"The log likelihood has not mixed: its R-hat is {agreement:.2f} (it should be under {MOST_R_HAT}), "
                f"and its effective size is {effective:,.0f} (it should be over {LEAST_EFFECTIVE}). Raise `draws=`.",
                ConvergenceWarning,
            )
        return Tempered(losses.ravel(), 1 / math.log(count))

    @property
    def wbic(self) -> float:
        return float(self.losses.mean())

    @property
    def learning_coefficient(self) -> float:
        """The slope of the mean loss in the temperature. The draws are reweighted to the second one."""
        cooler = special.softmax((1 - COOLER) * self.power * self.losses) @ (self.losses - self.wbic)
        return float(-cooler * self.power / (1 - 1 / COOLER))
