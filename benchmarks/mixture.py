"""A sweep of the Gaussian mixture, against scikit-learn's `BayesianGaussianMixture` with the same priors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.timing import Laps, time_sweeps
from ppl.examples import gmm

# (rows, dimensions, components): the speed-up to reach.
TARGETS = {(1_000_000, 2, 10): 15, (500_000, 16, 32): 10, (100_000, 64, 16): 3}
SWEEPS, CONCENTRATION, STRENGTH = 8, 0.01, 0.01


def scikit_learn(x: np.ndarray, components: int) -> tuple[float, np.ndarray]:
    """The seconds that a sweep takes, and each row's cluster."""
    dimensions = x.shape[1]
    peer = BayesianGaussianMixture(
        n_components=components,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=CONCENTRATION,
        mean_precision_prior=STRENGTH,
        mean_prior=np.zeros(dimensions),
        degrees_of_freedom_prior=dimensions + 1,
        covariance_prior=np.eye(dimensions),
        reg_covar=0,
        max_iter=SWEEPS,
        tol=0,
        random_state=0,
    )
    laps = Laps()
    peer._m_step = laps.after(peer._m_step)
    labels = peer.fit_predict(x)
    return laps.sweep, labels


def rows(folder: Path | None) -> Iterator[Row]:
    for (size, dimensions, components), target in TARGETS.items():
        x, planted = inputs.clusters(size, dimensions, components)
        theirs, labels = scikit_learn(x, components)
        ours, fit = time_sweeps(gmm.model(components, CONCENTRATION, STRENGTH), {"x": x}, SWEEPS)
        scores = [adjusted_rand_score(planted, found) for found in (fit["z"].mode, labels)]
        quality = "adjusted Rand index {:.3f}, scikit-learn {:.3f}".format(*scores)
        work = f"Mixture sweep, N={size:,} D={dimensions} K={components}"
        yield faster(work, ours, theirs, target=target, quality=quality)
