"""A variable or an expression under a posterior, and the choice of its marginal."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ppl.blocks.base.marginals import Discrete, FamilyMarginal, Known, Marginal, Point
from ppl.data.given import support_of
from ppl.data.labels import as_array
from ppl.distributions import Distribution, Family
from ppl.distributions.constraints import BINARY
from ppl.errors import ModelError, listed
from ppl.graph.limits import check_room
from ppl.graph.model import Variable
from ppl.ir.nodes import ZERO, Axis, Delta, Expr, is_comparison
from ppl.ir.rewrite import fresh_axis
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.joint.draws import require_drawable
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior, Origin, padded
from ppl.posterior.marginals.closed_form import Function, Indicator, Predictive, inlined, probability_below
from ppl.posterior.marginals.derived import Derived
from ppl.posterior.marginals.masked_marginal import MaskedMarginal


@dataclass(frozen=True)
class Quantity:
    """A variable or an expression, over some axes, under a joint posterior."""

    posterior: JointPosterior
    expr: Expr
    """Inlined."""
    axes: tuple[Axis, ...]

    @staticmethod
    def named(posterior: JointPosterior, name: str) -> Quantity:
        variable = posterior.graph[name]
        return Quantity(posterior, posterior.graph.inline(variable.ref), variable.axes)

    @property
    def variable(self) -> Variable | None:
        """The variable that it is the whole of."""
        variable = self.posterior.graph.read_by(self.expr)
        return variable if variable and (variable.ref, variable.axes) == (self.expr, self.axes) else None

    @property
    def states(self) -> str | None:
        """The plate that it is a member of."""
        variable = self.posterior.graph.read_by(self.expr)
        return variable.ranges_over if variable else None

    @property
    def dims(self) -> tuple[str, ...]:
        return (*(axis.plate for axis in self.axes), *([self.states] if self.states else []))

    def labelled(self, values: Array) -> Any:
        """A copy, with labels in place of codes."""
        if self.states is None:
            return np.array(values, dtype=float)[()]
        return as_array(self.posterior.dataset.labels[self.states])[np.asarray(values, np.intp)]

    def derived(self) -> Derived:
        """The marginal by the general route. For a category, that of the indicator of each state."""
        if self.states is None:
            return Derived(self.posterior, self.expr, self.axes)
        state = fresh_axis(self.states, self.axes)
        return Derived(self.posterior, Delta(self.expr, state), (*self.axes, state))

    def marginal(self) -> Marginal:
        variable, entries = self.variable, prod(map(self.posterior.size, self.dims))
        check_room(f"All entries of {listed(sorted(self.expr.names))}", entries, "Predict the ones that you need.")
        if variable is None:
            return self._of_expression()
        *earlier, last = self.posterior.origins(variable.name)
        marginal, plates = self._from(variable, last), tuple(axis.plate for axis in self.axes)
        for origin in reversed(earlier):
            is_part = isinstance(origin, int)
            mask = (
                self.posterior.factors[int(origin)].entries_of(variable.name, plates)
                if is_part
                else self.posterior.dataset.seen[variable.name]
            )
            marginal = MaskedMarginal(
                mask, self._from(variable, origin), marginal, tuple(map(self.posterior.size, plates))
            )
        return marginal

    def predicted(self) -> Marginal:
        """The marginal of just those entries that neither the data nor a factor gives. The others are arbitrary."""
        return self._from(self.variable, "prior") if self.variable and self.variable.distribution else self.marginal()

    def _from(self, variable: Variable, origin: Origin) -> Marginal:
        if isinstance(origin, int):
            return self.posterior.factors[origin].marginal(variable.name)
        if origin == "data":
            return Known(
                self.posterior.dataset.array(variable.ref), self.posterior.size(self.states) if self.states else None
            )
        require_drawable(variable)
        # A chain goes on from those of its steps that are known.
        posterior = self.posterior if variable.first else self.posterior.forgetting(variable.name)
        support = support_of(variable)
        if self.states:
            state = fresh_axis(self.states, self.axes)
            return Discrete(Indicator(posterior, Delta(self.expr, state), (*self.axes, state)).mean(), binary=False)
        prior = variable.distribution
        is_known = not posterior.sources(variable.parents) and posterior.is_proper(variable.name)
        if isinstance(prior, Family) and not variable.first and is_known:
            return _declared(posterior, variable, inlined(posterior.graph, prior))
        fresh = Predictive(posterior, self.expr, self.axes)
        return Discrete(np.stack([1 - fresh.mean(), fresh.mean()], -1), binary=True) if support is BINARY else fresh

    def _of_expression(self) -> Marginal:
        if self.states:
            return Discrete(self.derived().mean(), binary=False)
        if is_comparison(self.expr) and self.posterior.sources(self.expr.names):
            return self._of_comparison()
        if self.posterior.sources(self.expr.names):
            return Function(
                self.posterior,
                self.expr,
                self.axes,
                marginal_of=lambda *core: Quantity(self.posterior, *core).marginal(),
            )
        has_points = any(self.posterior.origins(name) != ["data"] for name in self.expr.names)
        return (Point if has_points else Known)(self.derived().mean())

    def _of_comparison(self) -> Marginal:
        """P(left < right), from the quantiles of the one random side or of the difference if they have a formula."""
        left, right = self.expr.children
        random = [side for side in (left, right) if self.posterior.sources(side.names)]
        x, threshold = (random[0], right if random == [left] else left) if len(random) == 1 else (left - right, ZERO)
        own = tuple(axis for axis in self.axes if axis in x.axes)
        law = Quantity(self.posterior, x, own).marginal()
        if (below := probability_below(law, own, Derived(self.posterior, threshold, self.axes))) is None:
            p = self.derived().mean()
        else:
            p = 1 - below if x == right else below
        return Discrete(np.stack([1 - p, p], -1), binary=True)

    def _chain(self) -> tuple[Any, str]:
        variable = self.variable
        origins = self.posterior.origins(variable.name) if variable and variable.first else []
        number = next((origin for origin in origins if isinstance(origin, int)), None)
        if variable is None or number is None:
            raise ModelError("Only a Chain that the fit has inferred has `.path` and `.filtered`. See `.mode`.")
        return self.posterior.factors[number].factor, variable.name

    def path(self) -> Array:
        factor, name = self._chain()
        is_fitted, path = self._is_fitted(name), np.asarray(factor.path(name))
        return path if is_fitted.all() else np.where(is_fitted, padded(path, is_fitted.shape), self.predicted().mode())

    def filtered(self) -> Marginal:
        factor, name = self._chain()
        marginal: Marginal = factor.filtered(name)
        is_fitted = self._is_fitted(name)
        return marginal if is_fitted.all() else MaskedMarginal(is_fitted, marginal, self.predicted(), is_fitted.shape)

    def _is_fitted(self, name: str) -> Array:
        """Whether a factor covers it, as none does the steps of a chain after its last observation."""
        mask, shape = self.posterior.covers(name), Evaluator(self.posterior).shape(self.axes)
        return np.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def _declared(posterior: JointPosterior, variable: Variable, prior: Distribution) -> Marginal:
    """A family whose arguments are known."""
    assert isinstance(prior, Family)
    evaluator, moments = Evaluator(posterior), MomentAlgebra(posterior)
    params = {
        name: evaluator.value(
            moments.mean(getattr(prior, name)), (*variable.batch_axes, *prior.event[: each.constraint.rank])
        )
        for name, each in prior.parameters().items()
    }
    shape = evaluator.shape(variable.batch_axes) + (evaluator.shape(prior.event[:1]) or (1,))
    return FamilyMarginal(type(prior), params, len(variable.batch_axes), shape)
