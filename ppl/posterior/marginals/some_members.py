"""A predicted variable at some of the members of its plates, as a forecast shows only the steps to come."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.marginals import Marginal
from ppl.data.dataset import Dataset
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity


class Past(NamedTuple):
    """What a forecast goes on from: a posterior, and which of its steps come before the forecast's."""

    posterior: JointPosterior
    steps: Array


class SomeMembers(Posterior):
    """The posterior `whole` at the given `members` of some plates. `shown` has their labels and parents."""

    def __init__(self, whole: Posterior, members: Mapping[str, Array], shown: Dataset, past: Past) -> None:
        self._whole, self._taken, self.past = whole, _Taken(whole.quantity, members), past
        labelled = replace(whole.quantity, posterior=JointPosterior(whole.quantity.posterior.graph, shown))
        super().__init__(whole.name, labelled, self._taken)

    def sample(self, n: int = 1000, seed: int = 0) -> Array:
        return self._taken.of(self._whole.sample(n, seed), lead=1)


@dataclass
class _Taken(Marginal):
    quantity: Quantity
    members: Mapping[str, Array]

    @cached_property
    def _whole(self) -> Marginal:
        return self.quantity.predicted()

    def of(self, array: Array, lead: int = 0) -> Array:
        """The chosen members of an array whose axes, after the `lead`, are the quantity's."""
        for axis, plate in enumerate(self.quantity.dims, lead):
            if plate in self.members and axis < array.ndim:
                array = array.take(self.members[plate], axis)
        return array

    @property
    def family(self) -> str:  # type: ignore[override]
        return self._whole.family

    @property
    def params(self) -> dict[str, Array]:  # type: ignore[override]
        return {name: self.of(np.asarray(value)) for name, value in self._whole.params.items()}

    def mean(self) -> Array:
        return self.of(self._whole.mean())

    def var(self) -> Array:
        return self.of(self._whole.var())

    def mode(self) -> Array:
        return self.of(self._whole.mode())

    def quantile(self, probability: float) -> Array:
        exact = self._whole.quantile(probability)
        return self.of(self.quantity.derived().quantile(probability) if exact is None else exact)

    def cov(self) -> Array:
        exact, last = self._whole.cov(), self.quantity.dims[-1]
        whole = self.of(self.quantity.derived().cov() if exact is None else exact)
        return whole.take(self.members[last], -1) if last in self.members else whole
