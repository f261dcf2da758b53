"""A sweep of EM for the Gaussian mixture, against scikit-learn's `GaussianMixture`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.timing import Laps
from ppl.examples import gmm

SHAPES = ((1_000_000, 2, 10), (500_000, 16, 32))
SWEEPS, TARGET = 8, 10


def rows(folder: Path | None) -> Iterator[Row]:
    """The priors are too weak to matter, and keep a spread from 0 as the peer's `reg_covar` does."""
    for size, dimensions, components in SHAPES:
        x, _ = inputs.clusters(size, dimensions, components)
        peer, theirs, ours = GaussianMixture(components, max_iter=SWEEPS, tol=0, random_state=0), Laps(), Laps()
        peer._m_step = theirs.after(peer._m_step)
        peer.fit(x)
        model = gmm.model(components, concentration=1.0, strength=1e-6, scale=1e3)
        fit = model.fit({"x": x}, method="em", max_sweeps=SWEEPS, tol=0, callback=ours, progress=False)
        found = GaussianMixture(components)
        found.weights_, found.means_ = fit["pi"].mean, fit["mu"].mean
        found.precisions_cholesky_ = np.linalg.cholesky(fit["Lambda"].mean)
        quality = f"log likelihood a row {found.score(x):.4f}, scikit-learn {peer.score(x):.4f}"
        work = f"EM sweep, N={size:,} D={dimensions} K={components}"
        yield faster(work, ours.sweep, theirs.sweep, target=TARGET, quality=quality)
