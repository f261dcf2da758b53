"""What a method of inference declares about itself, for the analyser, the printer and the files to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ppl.graph.model import Graph, Variable


@dataclass(frozen=True)
class Method:
    """A method of inference. Each has a module in `ppl.inference`, and `ppl.inference.methods` lists them all.

    Other code asks a method for these properties, and never for which method it is.
    """

    name: str
    """The value of `method=` that asks for it, which is also its tag in a saved file."""
    estimates: Callable[[Graph], Iterable[Variable]] | None = None
    """Picks the latent variables that get a point estimate in place of a posterior."""
    draws: bool = False
    """Whether every unknown is drawn from its complete conditional. It then needs no local bound, and has no ELBO."""
    takes_minibatches: bool = False
    """Whether each step sees only a sample of the members of a plate."""
    collapses: bool = False
    """Whether it integrates out the Dirichlet variables that `collapse=` names. It then has no ELBO."""
    checkpoints: bool = True
    """Whether it can write down its state as it goes, and go on from there."""
    runs_on_partitions: bool = True
    """Whether it needs only sums over the rows, which may then lie in partitions."""
    presenter: str = ""
    """The class that prints what it has in place of local bounds and the ELBO, as "module:Class"."""


MEAN_FIELD = Method("vb")
"""The default method is mean-field variational Bayes, for which the analyser changes nothing."""
