"""Probabilities made by breaking a stick: each member takes a fraction of what is left, and the last takes it all.

Densities are those of the fractions. That of the probabilities has a Jacobian too, which holds no parameter, and
which a prior and its posterior would only cancel.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.distributions.base import Distribution, Family, Parameter
from ppl.distributions.constraints import CONCENTRATION, POSITIVE_VECTOR, SIMPLEX, Array
from ppl.distributions.proportions import Beta, log_gammas
from ppl.ir.nodes import ONE, Expr, apply, exp, lgamma, lift, log, total, where
from ppl.ir.rewrite import fresh_axis, substitute


class BetaSticks(Family):
    """Sticks whose fractions are Beta(a, b). The last b is 0. It is the posterior of a `StickBreaking`."""

    tag = "BetaSticks"
    support = SIMPLEX
    a = Parameter(POSITIVE_VECTOR, symbol="a")
    b = Parameter(CONCENTRATION, symbol="b")

    @property
    def fractions(self) -> Beta:
        return Beta(self.arguments)

    @property
    def is_broken(self) -> Expr:
        """1 at each member but the last."""
        return apply("less", self.event[0], self.size - 1)

    def _summed(self, entry: Expr, before: bool) -> Expr:
        """The sum over the members before each one, or after it."""
        (own,) = self.event
        other = fresh_axis(own.plate, entry.axes | {own})
        order = apply("less", other, own) if before else apply("less", own, other)
        return total(order * substitute(entry, {own: other}), [other])

    def _pieces(self, taken: Expr, left: Expr) -> Expr:
        return taken * exp(self._summed(log(left), before=True))

    def log_density(self, x: Expr) -> Expr:
        """The log density of the sticks that `from_natural` gives, in which each b follows from the a's after it."""
        normaliser = lgamma(self.a + self.b) - lgamma(self.a) - lgamma(self.b)
        return total((self.a - 1) * log(x) + where(self.is_broken, normaliser, 0), self.event)

    def has_parameters(self) -> Expr:
        return self.is_broken

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"log x": log(x)}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        return {"a": natural["log x"] + 1, "b": self._summed(natural["log x"], before=False) + self.is_broken}

    def expectations(self) -> dict[str, Expr]:
        taken, left = self.fractions.expectations().values()
        return {"log x": where(self.is_broken, taken, 0) + self._summed(left, before=True)}

    def entropy(self, x: Expr, means: Mapping[str, Expr]) -> Expr:
        return total(where(self.is_broken, self.fractions.entropy(x, self.fractions.expectations()), 0), self.event)

    def moments(self) -> tuple[Expr, Expr]:
        a, b = self.a, self.b
        mean, pairs = self._pieces(a / (a + b), b / (a + b)), (a + b) * (a + b + 1)
        return mean, self._pieces(a * (a + 1) / pairs, b * (b + 1) / pairs) - mean**2

    def mode(self) -> Expr:
        """The pieces that the most probable fractions give."""
        fraction = self.fractions.mode()
        return self._pieces(1 + self.is_broken * (fraction - 1), 1 - fraction)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        taken, left = (log_gammas(rng, parameter) for parameter in parameters)
        both = np.logaddexp(taken, left)
        pieces = taken - both
        pieces[..., 1:] += (left - both)[..., :-1].cumsum(-1)
        return np.asarray(np.maximum(np.exp(pieces), np.finfo(float).tiny))


class StickBreaking(Distribution):
    """Probabilities along `over=`, whose fractions are Beta(1, concentration): a truncated Dirichlet process."""

    tag = "StickBreaking"
    support = SIMPLEX
    concentration = Parameter(POSITIVE_VECTOR, symbol=r"\alpha")

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        return (BetaSticks,)

    def conditions(self) -> dict[str, Expr]:
        return {
            "the concentration must be one number for all sticks": lift(self.event[0] not in self.concentration.axes)
        }

    def log_density(self, x: Expr) -> Expr:
        """What each fraction leaves multiplies out to the last piece."""
        last = total(apply("less_equal", self.size - 1, self.event[0]) * log(x), self.event)
        return (self.concentration - 1) * last + (self.size - 1) * log(self.concentration)

    def moments(self) -> tuple[Expr, Expr]:
        b = self.concentration * BetaSticks({}, self.event).is_broken
        return BetaSticks({"a": ONE, "b": b}, self.event).moments()

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        b = np.array(parameters[0], dtype=float)
        b[..., -1] = 0
        return BetaSticks.draw(rng, np.ones(b.shape), b)
