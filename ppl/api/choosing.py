"""Choosing between models."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ppl.api.fit import Fit
from ppl.api.model import Model, Weights
from ppl.data.bind import bind
from ppl.errors import ModelError
from ppl.inference.likelihood import Likelihood
from ppl.inference.options import Options
from ppl.posterior.reports.comparison import ranked, require_whole
from ppl.posterior.reports.criteria import Tempered

if TYPE_CHECKING:
    import pandas as pd


def compare(fits: Mapping[Hashable, Fit]) -> pd.DataFrame:
    """A row for each fit, best bound first, with the posterior probability of each model if all are equally likely."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ModelError(
            "ppl.compare takes fits by name, such as {'small': small.fit(data), 'large': large.fit(data)}."
        )
    for fit in fits.values():
        require_whole(fit.solution, fit.posterior, "ppl.compare")
    return ranked({name: fit.solution for name, fit in fits.items()})


def wbic(model: Model, data: Any, **options: Any) -> float:
    """An estimate of minus the log evidence by sampling, in nats. Lower is better (Watanabe, 2013).

    Args:
        model: Its priors must be proper.
        data: As for `fit`.
        options: `plate=` names the plate whose members are the observations. `weights=`, `draws=1000`, `warmup=200`,
            `chains=2`, `seed=` and `threads=` are as for `fit`.
    """
    return _tempered(model, data, **options).wbic


def learning_coefficient(model: Model, data: Any, **options: Any) -> float:
    """The coefficient of log n in minus the log evidence, by sampling. The arguments are those of `wbic`.

    In a regular model it is half the number of parameters. It is smaller where the model is larger than the truth.
    """
    return _tempered(model, data, **options).learning_coefficient


def _tempered(model: Model, data: Any, plate: str | None = None, weights: Weights = None, **given: Any) -> Tempered:
    if not isinstance(model, Model):
        raise ModelError(f"This samples afresh, so it takes a Model and its data, but got {type(model).__name__}.")
    for name in given.keys() - {"draws", "warmup", "chains", "seed", "threads"}:
        raise ModelError(f"There is no option `{name}=`. See help(ppl.wbic).")
    options = replace(Options(warmup=200, chains=2), **given)
    return Tempered.of(Likelihood(model.graph, bind(model.graph, data, weights=weights), plate), options)
