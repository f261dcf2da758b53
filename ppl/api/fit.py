"""`Fit`: what a fitted model gives."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.api.derivation import Derivation
from ppl.data.labels import as_array
from ppl.errors import ModelError
from ppl.factors.base import Array
from ppl.graph.expression import Expression
from ppl.inference.problem import Factors, Solution
from ppl.inference.run import running
from ppl.results.belief import Belief
from ppl.results.posterior import Posterior
from ppl.results.prediction import carried
from ppl.results.quantity import Quantity
from ppl.results.summary import Summary, summarise

Plates = str | Collection[str] | None


class Fit:
    """A fitted model. `fit[name]` is a variable's posterior. No call changes a fit."""

    def __init__(self, solution: Solution, belief: Belief | None = None) -> None:
        self.solution = solution
        self.belief = belief or Belief.of(solution)

    @cached_property
    def factors(self) -> Factors:
        """The factor of each block of q, by the block's name."""
        with running(self.solution.problem):
            return self.solution.problem.completed(self.solution.factors)

    @property
    def elbo(self) -> float:
        """The lower bound on the log evidence, in nats and with every constant."""
        return self.solution.history[-1]

    @property
    def history(self) -> Array:
        """The bound after each sweep."""
        return np.array(self.solution.history)

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @property
    def exact(self) -> bool:
        """Whether q is the true posterior, so that `elbo` is the log evidence."""
        return self.solution.problem.analysis.is_exact

    @property
    def coords(self) -> dict[str, Array]:
        """The labels of each plate's members."""
        return {plate: np.array(as_array(labels)) for plate, labels in self.belief.dataset.labels.items()}

    @cached_property
    def derivation(self) -> Derivation:
        problem = self.solution.problem
        return Derivation(problem.analysis, partial(problem.compiler.source, problem.analysis))

    def __getitem__(self, key: str | Expression) -> Posterior:
        """The marginal posterior of a variable, by its name, or of an expression in the model's variables."""
        graph = self.belief.graph
        if isinstance(key, str):
            return Posterior(key, Quantity.named(self.belief, key))
        if not isinstance(key, Expression):
            raise ModelError(f"A fit takes the name of a variable, or an expression of variables, but got {key!r}.")
        if any(graph.variables.get(name) != key.graph[name] for name in key.node.names):
            raise ModelError(f"{key!r} belongs to another model than the one that was fitted. Read it by its name.")
        name = key.variable.name if key.variable else "expression"
        return Posterior(name, Quantity(self.belief, graph.inline(key.node), key.axes))

    def summary(self) -> Summary:
        """A table of the posteriors, the components that survived, and the dependences that q cut."""
        return summarise(self._status(), self.belief, self.solution.problem.analysis)

    def predict(self, name: str, data: Any = None, *, new: Plates = None) -> Posterior:
        """The posterior predictive of a variable, with the uncertainty of the parameters."""
        belief = self.belief.forgetting(name) if data is None else carried(self.belief, data, new, [name])[0]
        return Posterior(name, Quantity.named(belief, name))

    def _status(self) -> str:
        bound = f"{'log evidence' if self.exact else 'bound'} {self.elbo:,.3f}"
        sweeps = f"{'converged' if self.converged else 'not converged'} after {len(self.solution.history)} sweeps"
        return f"Fit of {self.belief.graph.name!r}: {bound}, {'exact' if self.exact and self.converged else sweeps}"

    def __repr__(self) -> str:
        return f"<{self._status()}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
