"""A sweep of EM for the Gaussian mixture, against scikit-learn's `GaussianMixture`."""

from collections.abc import Iterator
from pathlib import Path

from sklearn.mixture import GaussianMixture

from benchmarks import inputs
from benchmarks.mixture import log_densities
from benchmarks.report import Row, faster
from benchmarks.timing import Laps, followed_by, time_sweeps
from ppl.examples import gmm

SHAPES = ((1_000_000, 2, 10), (500_000, 16, 32))
SWEEPS, TARGET = 8, 10


def rows(folder: Path | None) -> Iterator[Row]:
    """The priors are too weak to matter, and keep a spread from 0 as the peer's `reg_covar` does."""
    for size, dimensions, components in SHAPES:
        x, _ = inputs.clusters(size, dimensions, components)
        peer, theirs = GaussianMixture(components, max_iter=SWEEPS, tol=0, random_state=0), Laps()
        peer._m_step = followed_by(peer._m_step, theirs)
        peer.fit(x)
        model = gmm.model(components, concentration=1.0, strength=1e-6, scale=1e3)
        ours, fit = time_sweeps(model, {"x": x}, SWEEPS, method="em")
        quality = "log density a row {:.4f}, scikit-learn {:.4f}".format(*log_densities(x, fit, peer))
        work = f"EM sweep, N={size:,} D={dimensions} K={components}"
        yield faster(work, ours, theirs.sweep, target=TARGET, quality=quality)
