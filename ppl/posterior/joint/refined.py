"""A refinement as one factor over all the unknowns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from ppl.blocks.base.marginals import Marginal
from ppl.blocks.base.sample import Empirical, Sample
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache


@dataclass(frozen=True, kw_only=True)
class RefinedFactor(Sample):
    """The moments and draws of a refinement. The blocks' own factors give what draws cannot."""

    own: Mapping[str, FactorCache] = field(repr=False)
    """The factor of each variable's block, if the model has blocks that could be fitted."""

    @staticmethod
    def of(sample: Sample, own: Mapping[str, FactorCache]) -> RefinedFactor:
        return RefinedFactor(**{each.name: getattr(sample, each.name) for each in fields(sample) if each.init}, own=own)

    def marginal(self, name: str) -> Marginal:
        marginal = super().marginal(name)
        if name not in self.own or not isinstance(marginal, Empirical):
            return marginal
        return RefinedMarginal(marginal, lambda: self.own[name].marginal(name))

    def path(self, name: str) -> Array:
        """The most probable sequence: a discrete chain's by its own block, and a Gaussian's, which is its means."""
        if name in self.own and not isinstance(super().marginal(name), Empirical):
            return self.own[name].factor.path(name)  # type: ignore[attr-defined]
        return self.marginal(name).mean()

    def filtered(self, name: str) -> Marginal:
        """The filtered marginal as the chain's own block has it, with the other blocks averaged over."""
        return self.own[name].factor.filtered(name) if name in self.own else super().filtered(name)  # type: ignore[attr-defined]


class RefinedMarginal(Empirical):
    """A marginal by its draws. Its `family` is that of its block, and its `params` those of the nearest member."""

    def __init__(self, drawn: Empirical, own: Callable[[], Marginal]) -> None:
        self.draws, self.average, self.variance, self._own = drawn.draws, drawn.average, drawn.variance, own

    @property
    def family(self) -> str:  # type: ignore[override]
        return self._own().family

    @cached_property
    def params(self) -> Mapping[str, Array]:  # type: ignore[override]
        return self._own().params_nearest(self)
