"""New data after a fit: which of the fit's factors still hold."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.data.bind import bind_new
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, padded


def carried(
    posterior: JointPosterior, data: Any, new: str | Collection[str] | None, ignore: Collection[str] = ()
) -> tuple[JointPosterior, Mapping[str, int]]:
    """The posterior carried to new data, which has taught it nothing yet, and how many members are the fit's."""
    dataset, inherited = bind_new(posterior.graph, data, posterior.dataset, new=new, ignore=ignore)
    parts = []
    for part in posterior.factors:
        variables = (posterior.graph[name] for name in part.names)
        kept = [v for v in variables if v.kind != "observed" and all(inherited[plate] for plate in plates_of(v))]
        parts += [covering(part, [v.name for v in kept], inherited, dataset)] if kept else []
    return replace(posterior, dataset=dataset, factors=tuple(parts), endings={}), inherited


def covering(
    factor: FittedFactor, names: Collection[str], inherited: Mapping[str, int], dataset: Dataset
) -> FittedFactor:
    """A factor for some of its variables in other data, of whose plates it knows the `inherited` leading members."""
    plates = dict.fromkeys(axis.plate for name in names for axis in factor.block.unknown(name).axes)
    covered = {
        plate: padded(factor.covered.get(plate, np.ones(inherited[plate], bool)), (dataset.size(plate),))
        for plate in plates
        if plate in factor.covered or inherited[plate] < dataset.size(plate)
    }
    return replace(factor, names=tuple(names), covered=covered)
