"""The rows of a summary: what the user came for first, and the latents of the data's own rows last."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.data.labels import label_at
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Ref, factors_of
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable, on_rows
from ppl.posterior.marginals.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["variable", "entry", "family", "mean", "sd", "low", "high", "accuracy"]
# A variable with more entries than this, off the rows or on them, shows only its first few.
MOST_ENTRIES, MOST_ON_ROWS, FIRST_ENTRIES = 50, 12, 3
# No entry is shown of a variable larger than this.
MOST_READ = 10_000
DRAWS = 4000


def table_of(posterior: JointPosterior, probability: float) -> tuple[pd.DataFrame, dict[str, int]]:
    """A row for each entry that is shown, and for each variable how many of its entries are not."""
    import pandas as pd

    graph, rows, omitted = posterior.graph, list[tuple[Any, ...]](), dict[str, int]()
    local, marginals = on_rows(graph), {v.name: Posterior.named(posterior, v.name) for v in _unknowns(posterior)}
    sizes = {name: math.prod(map(posterior.size, marginal.dims)) for name, marginal in marginals.items()}
    for name in sorted(marginals, key=lambda name: (name in local, sizes[name] > MOST_ENTRIES)):
        variable, marginal, size = graph[name], marginals[name], sizes[name]
        is_whole = size <= (MOST_ON_ROWS if name in local else MOST_ENTRIES)
        has_first = size <= MOST_READ and not variable.ranges_over and variable.kind != "deterministic"
        shown = (size if is_whole else FIRST_ENTRIES * has_first) * is_readable(posterior, name)
        shown *= not _rests_on_improper_prior(posterior, name)
        omitted |= {name: size - shown} if shown < size else {}
        for *labels, mean, sd, low, high in marginal.head(shown, probability).itertuples(index=False) if shown else ():
            rows.append((name, ", ".join(map(str, labels)), marginal.family, mean, sd, low, high, marginal.accuracy))
        if shown == size and (role := _role(graph, name)):
            rows += _sds_and_correlations(marginal, role == "precision", probability)
    return pd.DataFrame(rows, columns=COLUMNS), omitted


def _unknowns(posterior: JointPosterior) -> Iterator[Variable]:
    for variable in posterior.graph.of_kind("latent", "param", "deterministic"):
        is_known = all(posterior.origins(name) == ["data"] for name in posterior.graph.inline(variable.ref).names)
        if not is_known and posterior.is_proper(variable.name):
            yield variable


def _rests_on_improper_prior(posterior: JointPosterior, name: str) -> bool:
    """Whether some member that no data speaks of has no distribution."""
    variable = posterior.graph[name]
    is_improper = variable.distribution is not None and not variable.distribution.is_proper
    inherits = (_rests_on_improper_prior(posterior, parent) for parent in variable.parents)
    return posterior.origins(name)[-1] == "prior" and (is_improper or any(inherits))


def _role(graph: Graph, name: str) -> str | None:
    """The word "covariance" or "precision", if a variable is that matrix of some normal vector, up to a factor."""
    vectors = (each for variable in graph.variables.values() for each in variable.distributions if len(each.event) == 2)
    matrices = ((key, each.arguments.get(key)) for each in vectors for key in ("covariance", "precision"))
    plates = [axis.plate for axis in graph[name].axes[-2:]]
    is_square = len(plates) == 2 and graph.plates[plates[0]].members == graph.plates[plates[1]].members
    for key, matrix in matrices if is_square else ():
        if matrix and any(isinstance(factor, Ref) and factor.name == name for factor in factors_of(matrix)):
            return key
    return None


def _sds_and_correlations(matrix: Posterior, is_precision: bool, probability: float) -> Iterator[tuple[Any, ...]]:
    """The rows that show a covariance, or the inverse of a precision, in the units that people think in."""
    is_point = matrix.family == "Point"
    draws = matrix.mean[None] if is_point else matrix.sample(DRAWS)
    covariances = np.linalg.pinv(draws, hermitian=True) if is_precision else draws
    sds = np.sqrt(np.einsum("...ii->...i", covariances))
    with np.errstate(invalid="ignore"):
        correlations = covariances / (sds[..., :, None] * sds[..., None, :])
    labels = [matrix.quantity.posterior.dataset.labels[plate] for plate in matrix.dims]
    ends, family = [(1 - probability) / 2, (1 + probability) / 2], "Point" if is_point else "Derived"
    for what, values in (("sd", sds), ("correlation", correlations)):
        for entry in (entry for entry in np.ndindex(values.shape[1:]) if what == "sd" or entry[-2] < entry[-1]):
            own = values[(slice(None), *entry)]
            spread = [np.nan] * 3 if is_point else [own.std(), *np.quantile(own, ends)]
            names = ", ".join(str(label_at(each, code)) for each, code in zip(labels, entry, strict=False))
            yield f"{what} from {matrix.name}", names, family, own.mean(), *spread, matrix.accuracy
