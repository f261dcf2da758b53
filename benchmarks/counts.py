"""A sweep of Poisson factorization, against scikit-learn's NMF with the Kullback-Leibler loss."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse, special
from sklearn.decomposition import NMF

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.timing import time_sweeps
from ppl.examples import nmf

RANK, SWEEPS = 50, 40


def divergence(counts: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> float:
    """The loss that the peer minimises, in nats a token. A prior costs some of it."""
    cells = counts.tocoo()
    rates = np.einsum("ck,kc->c", left[cells.row], right[:, cells.col])
    total = special.rel_entr(cells.data, np.maximum(rates, 1e-12)).sum() + left.sum(0) @ right.sum(1)
    return float(total / cells.data.sum() - 1)


def scikit_learn(counts: sparse.csr_array, sweeps: int) -> tuple[float, float]:
    """The seconds that a whole fit takes, and its loss."""
    peer = NMF(RANK, init="random", solver="mu", beta_loss="kullback-leibler", max_iter=sweeps, tol=0, random_state=0)
    start = perf_counter()
    left = peer.fit_transform(counts)
    return perf_counter() - start, divergence(counts, left, peer.components_)


def rows(folder: Path) -> Iterator[Row]:
    counts = inputs.corpus(folder, "kos").astype(float)
    (setup, _), (whole, loss) = scikit_learn(counts, 1), scikit_learn(counts, SWEEPS)
    ours, fit = time_sweeps(nmf.model(RANK), {"x": counts}, SWEEPS)
    quality = f"divergence {divergence(counts, fit['theta'].mean, fit['beta'].mean):.3f}, scikit-learn {loss:.3f}"
    theirs = (whole - setup) / (SWEEPS - 1)
    yield faster(f"Poisson factorization sweep, kos, rank {RANK}", ours, theirs, target=3, quality=quality)
