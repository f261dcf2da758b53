"""Where a latent variable lies between bounds that vary. That position has a fixed support, as a posterior needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, Parameter
from ppl.distributions.constraints import POSITIVE, PROPORTION, REAL, Array
from ppl.distributions.truncated import Bounded
from ppl.distributions.variants import Variant
from ppl.ir.nodes import Const, Expr, apply, log


class Relative(Variant):
    """The share s of the way from `lower` to `upper` at which a bounded base lies, or its distance from a lone bound.

    The density is p(x(s)) |dx/ds|.
    """

    OPTIONS: ClassVar[Mapping[str, Parameter]] = {
        "relative": Parameter(REAL, keyword=True, auxiliary=True, is_internal=True)
    }
    has_moments = False

    @classmethod
    def inherited(cls, base: type[Distribution]) -> dict[str, Any]:
        edges = {"lower": base.support.low, "upper": base.support.high}
        is_between = all(key in base.parameters() or math.isfinite(edge) for key, edge in edges.items())
        return super().inherited(base) | {"support": PROPORTION if is_between else POSITIVE}

    def _ends(self) -> tuple[Expr, Expr]:
        """The origin and the unit of s."""
        whole, ends = self.base.support, {}
        for key, tighter, edge in (("lower", "maximum", whole.low), ("upper", "minimum", whole.high)):
            bound = self.arguments.get(key)
            if math.isfinite(edge):
                ends[key] = apply(tighter, bound, edge) if bound else Const(float(edge))
            elif bound:
                ends[key] = bound
        if len(ends) == 2:
            return ends["lower"], ends["upper"] - ends["lower"]
        return (ends["lower"], Const(1.0)) if "lower" in ends else (ends["upper"], Const(-1.0))

    def value(self, position: Expr) -> Expr:
        """The variable itself, x(s)."""
        origin, unit = self._ends()
        return origin + unit * position

    def log_density(self, x: Expr) -> Expr:
        inner = self.inner
        assert isinstance(inner, Bounded)
        return inner.log_density_inside(self.value(x)) + (log(self._ends()[1]) if self.support is PROPORTION else 0)

    def moments(self) -> tuple[Expr, Expr]:
        return Const(math.nan), Const(math.nan)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        named, whole, x = (
            dict(zip(cls.parameters(), parameters, strict=True)),
            cls.base.support,
            cls.base.draw(rng, *parameters),
        )
        lower, upper = (
            np.maximum(named.get("lower", -np.inf), whole.low),
            np.minimum(named.get("upper", np.inf), whole.high),
        )
        return np.asarray(
            (x - lower) / (upper - lower) if cls.support is PROPORTION else np.minimum(x - lower, upper - x)
        )
