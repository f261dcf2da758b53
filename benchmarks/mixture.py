"""The Gaussian mixture, against scikit-learn's `BayesianGaussianMixture` with the same priors."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import TIE, mixture_log_density
from benchmarks.timing import Laps, followed_by, time_fit, time_sweeps, timed
from ppl.examples import gmm

# (rows, dimensions, components): the speed-up that a sweep should reach.
TARGETS = {(1_000_000, 2, 10): 30, (500_000, 16, 32): 15, (100_000, 64, 16): 5}
# Sweeps are also timed on shapes drawn at random, within this factor of each of those, and should then reach these.
SPREAD, DRAWS, RANDOM_TARGETS = 1.5, 2, (40, 20, 8)
# (rows, dimensions, components, clusters in the data) for whole fits.
FIT_SHAPES = ((300_000, 3, 6, 6), (100_000, 8, 12, 7), (100_000, 24, 10, 10))
SWEEPS, HELD_ROWS, CONCENTRATION, STRENGTH = 8, 50_000, 0.01, 0.01


def model(components: int) -> ppl.Model:
    return gmm.model(components, CONCENTRATION, STRENGTH)


def scikit_learn(dimensions: int, components: int, seed: int = 0, **options: Any) -> BayesianGaussianMixture:
    return BayesianGaussianMixture(
        n_components=components,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=CONCENTRATION,
        mean_precision_prior=STRENGTH,
        mean_prior=np.zeros(dimensions),
        degrees_of_freedom_prior=dimensions + 1,
        covariance_prior=np.eye(dimensions),
        reg_covar=0,
        random_state=seed,
        **options,
    )


def log_densities(x: np.ndarray, fit: ppl.Fit, peer: Any) -> tuple[float, float]:
    """Ours and the peer's, each at its posterior means."""
    ours = mixture_log_density(x, fit["pi"].mean, fit["mu"].mean, fit["Lambda"].mean)
    return ours, mixture_log_density(x, peer.weights_, peer.means_, peer.precisions_)


def sweep_row(size: int, dimensions: int, components: int, target: float) -> Row:
    x, planted = inputs.clusters(size, dimensions, components)
    peer, theirs = scikit_learn(dimensions, components, max_iter=SWEEPS, tol=0), Laps()
    peer._m_step = followed_by(peer._m_step, theirs)
    labels = peer.fit_predict(x)
    ours, fit = time_sweeps(model(components), {"x": x}, SWEEPS)
    scores = [adjusted_rand_score(planted, found) for found in (fit["z"].mode, labels)]
    quality = "adjusted Rand index {:.3f}, scikit-learn {:.3f}".format(*scores)
    work = f"Mixture sweep, N={size:,} D={dimensions} K={components}"
    return faster(work, ours, theirs.sweep, target=target, quality=quality)


def fit_row(size: int, dimensions: int, components: int, clusters: int) -> Row:
    """Each has its own default start and stopping rule."""
    x, held = np.split(inputs.clusters(size + HELD_ROWS, dimensions, clusters)[0], [size])
    theirs, peer = timed(lambda: scikit_learn(dimensions, components).fit(x))
    ours, fit = time_fit(partial(model, components), {"x": x})
    score, goal = log_densities(held, fit, peer)
    quality = f"held-out log density {score:.4f} at sweep {fit.sweeps}, scikit-learn {goal:.4f} at {peer.n_iter_}"
    work = f"Mixture, whole fit, N={size:,} D={dimensions} K={components} for {clusters}"
    return faster(work, ours, theirs, target=10, quality=quality, as_good=score >= goal - TIE)


def random_shapes() -> Iterator[tuple[int, ...]]:
    """Rows, dimensions, components and the target."""
    rng = np.random.default_rng(0)
    for shape, target in zip(TARGETS, RANDOM_TARGETS, strict=True):
        for _ in range(DRAWS):
            yield *np.rint(shape * SPREAD ** rng.uniform(-1, 1, 3)).astype(int).tolist(), target


def rows(folder: Path | None) -> Iterator[Row]:
    yield from (sweep_row(*shape, target) for shape, target in TARGETS.items())
    yield from (sweep_row(*shape) for shape in random_shapes())
    yield from (fit_row(*shape) for shape in FIT_SHAPES)
