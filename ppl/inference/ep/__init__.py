"""Expectation propagation (Minka, 2001) for Gaussian variables under scalar terms that are not Gaussian."""

from ppl.conjugacy.method import Method
from ppl.inference.driver import Driver
from ppl.inference.ep.propagation import propagate, source
from ppl.inference.ep.sites import scalar_terms

EP = Driver(
    Method("ep", checkpoints=False, runs_on_partitions=False, presenter="ppl.inference.ep.equations:SitePresenter"),
    propagate,
    ("max_sweeps", "tol"),
    source,
    check=scalar_terms,
)
