"""Observations of which only a range is known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, Parameter
from ppl.distributions.constraints import POSITIVE, Array, Constraint, interval
from ppl.distributions.variants import Variant
from ppl.ir.nodes import ONE, ZERO, Expr, Pow, add, apply, where
from ppl.ir.rewrite import walk
from ppl.ir.variational import Residual

SIDE = Constraint(
    "0 (exact), 1 (the truth is above) or -1 (below)", lambda x: np.isin(x, (-1, 0, 1)), lambda _: 0.0, low=-1, high=1
)
END = Constraint("a number, or infinity", lambda x: x > -np.inf, lambda _: 0.0)
# An end beyond this is no end.
ENDLESS = 1e300


@dataclass(frozen=True)
class Censored(Variant):
    """The base, seen through a record x that may only bound the truth X.

    The likelihood is p(x) for an exact record, P(X > x) where `censored` is 1, P(X < x) where it is -1, and
    P(x <= X <= until) where `until` is above x. Draws and moments are those of the truth.
    """

    unmet: frozenset[str] = frozenset()
    """The cases that no row of the data is in. Left out of the density, they cannot break conjugacy."""

    OPTIONS: ClassVar[Mapping[str, Parameter]] = {
        "censored": Parameter(SIDE, keyword=True, auxiliary=True),
        "until": Parameter(END, keyword=True, auxiliary=True),
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "support", self.inner.support)

    @classmethod
    def inherited(cls, base: type[Distribution]) -> dict[str, Any]:
        return super().inherited(base) | {"has_moments": base.has_moments}

    @property
    def observable(self) -> Constraint:
        """A bound may lie on the edge of the support, as a follow-up time of 0 does."""
        whole = self.inner.observable
        return interval(whole.low, whole.high, whole, is_closed=True, holds_edges=True)

    def cases(self, x: Expr) -> dict[str, Expr]:
        """An expression for each kind of record, which is 1 on its rows and 0 on the others."""
        side = self.arguments.get("censored", ZERO)
        above, below, exact = apply("less", 0, side), apply("less", side, 0), apply("equal", side, 0)
        between: Expr = ZERO
        if (until := self.arguments.get("until")) is not None:
            above += exact * apply("less_equal", ENDLESS, until)
            between = exact * apply("less", x, until) * apply("less", until, ENDLESS)
            exact *= apply("less_equal", until, x)
        return {"exact": exact, "above": above, "below": below, "between": between}

    def range(self, x: Expr) -> tuple[Expr, Expr]:
        """The least and the greatest value that the truth may have, given a record."""
        cases, step = self.cases(x), float(self.support.discrete)
        lower = where(cases["below"], -ENDLESS, x + step * apply("less", 0, self.arguments.get("censored", ZERO)))
        return lower, where(cases["above"], ENDLESS, where(cases["below"], x - step, self._end(x)))

    def _end(self, x: Expr) -> Expr:
        return where(self.cases(x)["between"], self.inner.supported(self.arguments.get("until", x)), x)

    def conditions_on(self, x: Expr) -> dict[str, Expr]:
        inner, cases = self.inner, self.cases(x)
        found = dict(inner.conditions_on(x))
        if "until" in self.arguments:
            is_side = apply("less", 0, self.arguments.get("censored", ZERO) ** 2)
            found["`until` must not be below the value"] = is_side + apply("less_equal", x, self.arguments["until"])
        low, high = inner.observable.low, inner.observable.high
        for edge, beyond in ((low, "below"), (high, "above")):
            if np.isfinite(edge):
                barred = cases[beyond] + cases["exact"] * float(not inner.observable.holds(np.array(edge)))
                kinds = (
                    f"censored {beyond}" if inner.observable.holds(np.array(edge)) else f"exact or censored {beyond}"
                )
                found[f"a value of {edge:g} cannot be {kinds}"] = 1 - barred * apply("equal", x, edge)
        return found

    def log_density(self, x: Expr) -> Expr:
        inner, cases, step = self.inner, self.cases(x), float(self.support.discrete)
        # Every case is computed on every row, so a density that divides by x or squares its log is kept from 0.
        # A lower end of 0 is then no end.
        steep = (n for n in walk(inner.log_density(x)) if isinstance(n, Pow | Residual) and x in walk(n))
        has_lower = apply("less", 0, x) if self.support is POSITIVE and any(steep) else ONE
        end = where(has_lower, self._end(x), where(cases["between"], self._end(x), 1))
        x = where(has_lower, x, end / 2 if "until" in self.arguments else 1)
        endless = 0 if "until" not in self.arguments else step * apply("equal", self.arguments.get("censored", ZERO), 0)
        likelihoods = {
            "exact": inner.log_density(x),
            "above": has_lower * inner.log_sf(x - endless),
            "below": inner.log_cdf(x - step),
            "between": inner.log_between(x - step, end, has_lower=has_lower),
        }
        return add(*(cases[case] * likelihood for case, likelihood in likelihoods.items() if case not in self.unmet))

    def log_cdf(self, x: Expr) -> Expr:
        return self.inner.log_cdf(x)

    def log_sf(self, x: Expr) -> Expr:
        return self.inner.log_sf(x)

    def moments(self) -> tuple[Expr, Expr]:
        return self.inner.moments()

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return cls.base.draw(rng, *parameters)

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array | None:
        return cls.base.quantile(probability, *parameters)
