"""`Fit`: what a fitted model gives."""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl import storage
from ppl.api.derivation import Derivation
from ppl.data.labels import as_array
from ppl.data.reading import has_lazy
from ppl.distributions.censored import Censored
from ppl.errors import ModelError, check_whole
from ppl.files import write_file
from ppl.graph.expression import Expression
from ppl.inference.conditioning import undeflated
from ppl.inference.problem import Factors, Solution
from ppl.inference.response import polished, respond
from ppl.inference.run import running
from ppl.ir.nodes import Expr
from ppl.numerics.arrays import Array
from ppl.posterior.joint.censoring import with_true_values
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.corrected import Correction, DefaultCorrection, correction_of
from ppl.posterior.marginals.corrected_on_demand import CorrectedOnDemand
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity
from ppl.posterior.marginals.simulate import draws_of_all
from ppl.posterior.predict.carrying import carried
from ppl.posterior.predict.forecast import forecast
from ppl.posterior.predict.inference import infer
from ppl.posterior.predict.prediction import conditioned
from ppl.posterior.predict.scoring import score
from ppl.posterior.reports.comparison import require_whole
from ppl.posterior.reports.criteria import waic
from ppl.posterior.reports.export import to_arviz
from ppl.posterior.reports.summary import Summary, status, summarise
from ppl.posterior.update.streaming import update

if TYPE_CHECKING:
    from ppl.render.plots import Picture

Plates = str | Collection[str] | None


class Fit:
    """A fitted model. `fit[name]` is a variable's posterior. No call changes a fit."""

    def __init__(
        self, solution: Solution, posterior: JointPosterior | None = None, correction: Correction | None = None
    ) -> None:
        self.solution, self.correction = solution, correction
        self.posterior = posterior or JointPosterior.of(solution)

    @cached_property
    def factors(self) -> Factors:
        """The factor of each block of q, by the block's name."""
        if all(factor.arrays for factor in self.solution.factors.values()):
            return self.solution.factors
        with running(self.solution.problem):
            return self.solution.problem.completed(self.solution.factors)

    @property
    def ending(self) -> Solution:
        """What a fit that is given this one as `init=` goes on from."""
        return self.solution

    @property
    def elbo(self) -> float | None:
        """The lower bound on the log evidence, in nats and with every constant; `None` if the method has none."""
        return self.solution.elbo

    @property
    def log_evidence(self) -> float | None:
        """The log evidence if the fit is exact, or the method's estimate of it; `None` if it has only a bound."""
        return self.elbo if self.exact and self.elbo is not None else self.solution.estimate

    @property
    def history(self) -> Array | None:
        """The ELBO of the blocks' own q after each sweep. That of a refined fit, `elbo`, is higher than the last."""
        return np.array(self.solution.history) if self.solution.history else None

    @property
    def sweeps(self) -> int:
        """How many were run, whether or not the method has an ELBO."""
        return self.solution.sweeps

    @property
    def converged(self) -> bool:
        """Whether the ELBO has stopped rising; for a sampler, whether its chains have mixed."""
        return self.solution.converged

    @property
    def exact(self) -> bool:
        """Whether q is the true posterior, so that `elbo` is the log evidence."""
        return self.solution.is_exact

    @property
    def coords(self) -> dict[str, Array]:
        """The labels of each plate's members."""
        return {plate: np.array(as_array(labels)) for plate, labels in self.posterior.dataset.labels.items()}

    @cached_property
    def derivation(self) -> Derivation:
        """The blocks and updates that this fit used, which may depend on the sizes and gaps of its data."""
        problem = self.solution.problem
        split = self.solution.refinement.split if self.solution.refinement else None
        return Derivation(problem.outline._replace(analysis=undeflated(problem)), problem.all_rows, split)

    def __getitem__(self, key: str | Expression) -> Posterior:
        """The marginal posterior of a variable, by its name, or of an expression in the model's variables."""
        graph = self.posterior.graph
        if isinstance(key, str):
            if (
                graph[key].expression is None
                and not isinstance(graph[key].distribution, Censored)
                and self._spreads.reaches([key])
            ):
                return CorrectedOnDemand(Posterior.named(self.posterior, key), partial(self._spreads.about, [key]))
            return Posterior.named(self._about(graph[key].ref), key)
        if not isinstance(key, Expression):
            raise ModelError(f"A fit takes the name of a variable, or an expression of variables, but got {key!r}.")
        if any(graph.variables.get(name) != key.graph[name] for name in key.node.names):
            raise ModelError(f"{key!r} belongs to another model than the one that was fitted. Read it by its name.")
        if key.variable and (key.node, key.axes) == (key.variable.ref, key.variable.axes):
            return self[key.variable.name]
        name = key.variable.name if key.variable else "expression"
        return Posterior(name, Quantity(self._about(key.node), graph.inline(key.node), key.axes))

    def _about(self, expr: Expr) -> JointPosterior:
        names = self.posterior.graph.inline(expr).names
        return with_true_values(self._spreads.about(names), names)

    @cached_property
    def _spreads(self) -> Correction | DefaultCorrection:
        """The linear response that was asked for, or else the one that is made unasked, which may correct nothing."""
        return correction_of(self.solution, self.posterior, self.correction)

    def linear_response(self, names: str | Collection[str] | None = None) -> Fit:
        """A fit with the same means, and spreads that are corrected for the dependences that q cut.

        A refined fit has none cut, and is returned as it is.

        Args:
            names: The variables to correct together, as joint draws and predictions need. By default, the smallest
                up to 300 entries in all. Any other is corrected when it is read.
        """
        require_whole(self.solution, self.posterior, "Linear response")
        names = [names] if isinstance(names, str) else names
        asked = None if names is None else [self.posterior.graph[name].name for name in names]
        if self.solution.refinement:
            return self
        solution = polished(self.solution)
        correction = Correction(solution, respond(solution, asked))
        return Fit(solution, correction.posterior, correction)

    def waic(self, *, plate: str | None = None, draws: int = 2000, seed: int = 0) -> float:
        """An estimate of minus the log predictive density of a new observation, in nats. Lower is better.

        Args:
            plate: Its members are the observations. By default, the observed variables' outermost.
            draws: How many draws of the parameters to take.
            seed: That of the draws.
        """
        require_whole(self.solution, self.posterior, "WAIC")
        return waic(self._spreads.posterior, plate, draws, seed)

    def summary(self, probability: float = 0.95) -> Summary:
        """A table of the posteriors with central intervals, the components that survived, and what q cut."""
        return summarise(self.solution, self._spreads.posterior, self._spreads.notes(), probability)

    def sample(self, n: int = 1000, seed: int = 0) -> dict[str, Array]:
        """Joint draws of every variable that is not `Data` or an `Index`, draws first."""
        variables = self.posterior.graph.of_kind("latent", "observed", "param", "deterministic")
        names = [variable.name for variable in variables]
        return draws_of_all(with_true_values(self._spreads.posterior, names), names, n, seed)

    def predict(self, name: str, data: Any = None, *, new: Plates = None, ahead: int = 0) -> Posterior:
        """The posterior predictive of a variable, with the uncertainty of the parameters.

        Args:
            name: The variable. Its own values in `data` are never read, except as the past of a forecast.
            data: New rows. Every other observed value in it is conditioned on. With none, the result is a replicate at
                the fit's own positions, given the fitted latents.
            new: The plates whose members are all new. By default, the observed variable's outermost.
            ahead: Forecast this many steps past the end of a chain.
        """
        variable, problem = self.posterior.graph[name], self.solution.problem
        check_whole("ahead", ahead, 0)
        if has_lazy(data):
            return _in_partitions().predict(self, name, data, new, ahead)
        if ahead:
            return forecast(problem, self.posterior, name, ahead, data, new)
        if data is None and new is None:
            posterior = self.posterior.forgetting(name) if variable.distribution else self.posterior
        else:
            unread = [name] if variable.kind == "observed" else []
            posterior = conditioned(problem, carried(self.posterior, data, new, unread)[0], name)
        return Posterior.named(posterior, name)

    def log_predictive(self, data: Any, *, new: Plates = None) -> Array:
        """The log predictive density of each new member; a lower bound where its latents cannot be summed out."""
        if has_lazy(data):
            return _in_partitions().log_predictive(self, data, new)
        return score(self.solution, *carried(self.posterior, data, new))

    def infer(self, data: Any, *, new: Plates = None) -> Fit:
        """A fit of new members, with everything else held fixed. Its `elbo` is that of the new data alone."""
        if has_lazy(data):
            return _in_partitions().infer(self, data, new)
        return Fit(*infer(self.solution.problem, carried(self.posterior, data, new)[0]))

    def update(self, data: Any, *, new: Plates = None) -> Fit:
        """A fit that has seen these rows too. It neither needs nor keeps the earlier rows."""
        if not self.posterior.stems_from(self.solution):
            raise ModelError(
                "A fit from `infer` holds the rest fixed, so it cannot be updated. Update the fit it came from."
            )
        return Fit(*update(self.solution, carried(self.posterior.untied(), data, new)[0]))

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write one file, with the model in it, for `ppl.load`. `data=False` leaves the training rows out."""
        correction = self._spreads.without_rows() if data is False else self.correction
        storage.write(path, storage.Contents(self.solution, self.posterior, correction), data)

    def __getstate__(self) -> tuple[Any, ...]:
        return storage.to_state(storage.Contents(self.solution, self.posterior, self.correction))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.solution, self.posterior, self.correction = storage.from_state(*state)

    def plot(self, name: str | Expression | Posterior | None = None, *, x: str | Expression | None = None) -> Picture:
        """A matplotlib figure of the ELBO; or of a variable, an expression or a prediction.

        Args:
            name: What to show.
            x: A known input to show it along, as a band over the observed data.
        """
        from ppl.render import plots

        if name is not None:
            marginal = name if isinstance(name, Posterior) else self[name]
            if x is None:
                return plots.plot(marginal, self.posterior)
            is_data = not isinstance(name, Posterior) and marginal.name in self.posterior.observed
            return plots.along_input(self.predict(marginal.name) if is_data else marginal, self[x], self.posterior)
        if self.history is None:
            raise ModelError("This fit has no bound to plot. Name a variable: fit.plot(name).")
        return plots.bound(self.history, status(self.solution))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no network, with the diagram, summary, pictures and derivation."""
        from ppl.render.report import page

        write_file(path, page(self._spreads.posterior, self.summary(), self.history, self.derivation.markdown()))

    def to_arviz(self, names: str | Collection[str] | None = None, *, draws: int | None = None, seed: int = 0) -> Any:
        """Labelled joint draws for ArviZ, `draws` to a chain.

        By default they are of every unknown of up to 10,000 entries, and come with what LOO and predictive checks need.
        """
        return to_arviz(self._spreads.posterior, names, draws, seed)

    def __repr__(self) -> str:
        return f"<{status(self.solution)}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _in_partitions() -> Any:
    """Dask is imported only once it is given."""
    from ppl.api import partitions

    return partitions


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote. No code is run from the file, so import a distribution of your own first."""
    return Fit(*storage.read(path))
