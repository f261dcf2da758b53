"""A variable whose spread is corrected when it is first read, so that reading its mean costs nothing more."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity


class CorrectedOnDemand(Posterior):
    """Linear response keeps the family, the mean and the mode, so those are read from q as it is."""

    def __init__(self, plain: Posterior, correct: Callable[[], JointPosterior]) -> None:
        self.name, self._plain, self._correct = plain.name, plain, correct

    @cached_property
    def quantity(self) -> Quantity:  # type: ignore[override]
        return Quantity.named(self._correct(), self.name)

    @property
    def family(self) -> str:
        return self._plain.family

    @property
    def dims(self) -> tuple[str, ...]:
        return self._plain.dims

    @property
    def coords(self) -> dict[str, Array]:
        return self._plain.coords

    @cached_property
    def mean(self) -> Any:
        return self._plain.mean

    @cached_property
    def mode(self) -> Any:
        return self._plain.mode
