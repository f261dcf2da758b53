"""Generated sweeps of models from papers, against sweeps written by hand in NumPy."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse
from threadpoolctl import threadpool_limits

import ppl
from benchmarks import numpy_sweeps, papers
from benchmarks.report import Row, faster
from benchmarks.timing import Laps, time_fit, time_sweeps, timed
from ppl import Bernoulli, Beta, Categorical, Data, Deterministic, Dirichlet, Gamma, Normal, Plate, Poisson

SWEEPS, MOST_SWEEPS, CLOSE_NATS = 12, 3000, 5.0


def admixture(rng: Generator, people: int = 40, loci: int = 60, groups: int = 3) -> dict[str, Any]:
    """Each copy of a locus comes from one of a person's ancestral groups (Pritchard, Stephens and Donnelly, 2000)."""
    k, locus, person = Plate("k", groups), Plate("locus"), Plate("person")
    with k, locus:
        rate = Beta("rate", 1.0, 1.0)
    with person:
        share = Dirichlet("share", 1 / groups, over=k)
    with person, locus, Plate("copy", 2):
        Bernoulli("g", rate[Categorical("z", share)], observed=True)

    ancestral = rng.uniform(0.1, 0.9, loci)
    chances = rng.dirichlet(np.full(groups, 0.3), people) @ rng.beta(8 * ancestral, 8 - 8 * ancestral, (groups, loci))
    return {"g": rng.binomial(1, chances[..., None], (people, loci, 2))}


def spike_and_slab(rng: Generator, rows: int = 40, columns: int = 30, rank: int = 2) -> dict[str, Any]:
    """Factor analysis in which each loading is a switch times a slab (Titsias and Lázaro-Gredilla, 2011)."""
    n, d, k = Plate("n"), Plate("d"), Plate("k", rank)
    with d:
        tau = Gamma("tau", 1.0, rate=1.0)
        with k:
            loading = Deterministic("loading", Bernoulli("on", 0.2) * Normal("slab", 0.0, sd=1.0))
    with n, k:
        z = Normal("z", 0.0, sd=1.0)
    with n, d:
        Normal("y", loading @ z, precision=tau, observed=True)

    loadings = rng.normal(size=(rank, columns)) * rng.binomial(1, 0.3, (rank, columns))
    return {"y": rng.normal(rng.normal(size=(rows, rank)) @ loadings, 0.5)}


def single_effects(rng: Generator, rows: int = 60, inputs: int = 20, effects: int = 2) -> dict[str, Any]:
    """A regression in which each effect picks one input (Wang, Sarkar, Carbonetto and Stephens, 2020)."""
    n, effect, p = Plate("n"), Plate("effect", effects), Plate("p", inputs)
    with effect:
        which, size = Categorical("which", 1 / inputs, over=p), Normal("size", 0.0, sd=0.5)
    with n:
        x = Data("x", over=p)
        with effect:
            contribution = Deterministic("contribution", size * x[which])
        Normal("y", ppl.sum(contribution, over=effect), sd=1.0, observed=True)

    table = rng.normal(size=(rows, inputs))
    return {"x": table, "y": rng.normal(table[:, 3] - 0.7 * table[:, 11])}


def degree_corrected(rng: Generator, nodes: int = 200, groups: int = 3) -> dict[str, Any]:
    """A block model in which each node has its own rates of sending and getting (Karrer and Newman, 2011)."""
    node, k = Plate("node", nodes), Plate("k", groups)
    with k, Plate("l", like=k):
        rate = Gamma("rate", 1.0, rate=10.0)
    pi = Dirichlet("pi", 1.0, over=k)
    with node:
        z, sends, gets = Categorical("z", pi), Gamma("sends", 2.0, rate=2.0), Gamma("gets", 2.0, rate=2.0)
    with node, Plate("other", like=node) as other:
        Poisson("edges", sends * gets[other] * rate[z, z[other]], observed=True)

    ends = np.array([rng.choice(nodes, 35 * nodes, p=rng.dirichlet(np.full(nodes, 2.0))) for _ in range(2)])
    ends = ends[:, (ends[0] % groups == ends[1] % groups) | (rng.random(ends.shape[1]) < 0.1)]
    return {"edges": sparse.csr_array((np.ones(ends.shape[1], int), tuple(ends)), (nodes, nodes))}


def factorization_machine(rng: Generator, rows: int = 300, inputs: int = 5, rank: int = 2) -> dict[str, Any]:
    """A regression on every pair of inputs, whose coefficients are dot products (Rendle, 2010)."""
    p, k, tau = Plate("p", inputs), Plate("k", rank), Gamma("tau", 1.0, rate=1.0)
    with p:
        w = Normal("w", 0.0, sd=1.0)
    with p, k:
        v = Normal("v", 0.0, sd=1.0)
    with Plate("n"):
        x = Data("x", over=p)
        Normal("y", w @ x + ppl.sum((x @ v) ** 2 - x**2 @ v**2, over=k) / 2, precision=tau, observed=True)

    table, vectors = rng.normal(size=(rows, inputs)), rng.normal(0, 0.6, (inputs, rank))
    pairs = np.einsum("np,pq,nq->n", table, np.triu(vectors @ vectors.T, 1), table)
    return {"x": table, "y": rng.normal(table @ rng.normal(size=inputs) + pairs, 0.5)}


class Case(NamedTuple):
    """A model, the variable whose mean its hand-written sweep returns, and the sizes at which both are timed."""

    declare: Callable[..., Any]
    variable: str
    sizes: dict[str, int]

    def build(self, **sizes: int) -> tuple[ppl.Model, dict[str, Any]]:
        with ppl.Model(self.declare.__name__) as model:
            data = self.declare(np.random.default_rng(0), **sizes)
        return model, data[0] if isinstance(data, tuple) else data

    def by_hand(self, data: Any, fit: ppl.Fit) -> numpy_sweeps.Sweep:
        return getattr(numpy_sweeps, self.declare.__name__)(data, fit)


CASES = [
    Case(admixture, "share", {"people": 200, "loci": 1000}),
    Case(spike_and_slab, "z", {"rows": 200, "columns": 5000, "rank": 20}),
    Case(single_effects, "contribution", {"rows": 500, "inputs": 5000, "effects": 10}),
    Case(degree_corrected, "rate", {"nodes": 4000}),
    Case(factorization_machine, "w", {"rows": 20_000, "inputs": 30, "rank": 5}),
    Case(papers.latent_blocks, "p", {"rows": 2000, "columns": 1500}),
    Case(papers.poisson_tensor, "a", {"side": 100, "times": 30, "rank": 10}),
    Case(papers.mixed_membership, "B", {"nodes": 500}),
    Case(papers.markov_mixture, "moves", {"visitors": 20_000}),
]


def sweep_seconds(case: Case) -> tuple[float, float]:
    """Ours, with the ELBO and the accelerators, and the hand-written one's, from where ours ended."""
    model, data = case.build(**case.sizes)
    ours, fit = time_sweeps(model, data, SWEEPS, refine=False)
    return ours, min(_lap_seconds(case.by_hand(data, fit), threads) for threads in (1, None))


def _lap_seconds(sweep: numpy_sweeps.Sweep, threads: int | None) -> float:
    """Threads can slow BLAS down on small products, so the hand-written sweep is tried with and without them."""
    laps = Laps()
    with threadpool_limits(threads):
        for _ in range(SWEEPS):
            laps(sweep())
    return laps.sweep


def whole_fit(case: Case) -> Row:
    """The admixture's loop starts at random, and is stopped as soon as it comes close to our ELBO."""
    _, data = case.build(**case.sizes)
    ours, fit = time_fit(lambda: Case(admixture, "", {}).build(people=2, loci=2)[0], data)

    def loop() -> int:
        rng, shapes = np.random.default_rng(0), (fit["share"].mean.shape, (*fit["rate"].mean.shape, 2))
        state = numpy_sweeps.Admixture(data["g"], *(rng.gamma(100, 0.01, shape) for shape in shapes))
        return next((n for n in range(1, MOST_SWEEPS) if state() is not None and state.elbo > goal), MOST_SWEEPS)

    goal = fit.elbo - CLOSE_NATS
    with threadpool_limits(1):
        theirs, sweeps = timed(loop)
    quality = f"ELBO {fit.elbo:.1f} at sweep {fit.sweeps}, by hand at {sweeps}"
    return faster("admixture, whole fit", ours, theirs, target=2, quality=quality, at_least=sweeps == MOST_SWEEPS)


def rows(folder: Path | None) -> Iterator[Row]:
    times = []
    for case in CASES:
        times.append(sweep_seconds(case))
        quality = ", ".join(f"{size:,} {name}" for name, size in case.sizes.items())
        yield faster(f"{case.declare.__name__}, a sweep", *times[-1], target=0.5, quality=quality)
    yield faster("Geometric mean", *map(geometric_mean, zip(*times, strict=True)), target=2, quality="")
    yield whole_fit(CASES[0])
