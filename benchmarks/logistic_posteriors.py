"""The posterior means and sds of the two logistic models, by routes that use neither `ppl` nor a peer."""

from collections.abc import Mapping

import numpy as np
from scipy import special, stats

Moments = tuple[np.ndarray, np.ndarray]


def regression(x: np.ndarray, y: np.ndarray, prior_sd: float, pairs: int = 200) -> Moments:
    """The means by importance sampling in opposite pairs about the mode, and the sds from the curvature there."""
    mode = np.zeros(x.shape[1])
    for _ in range(8):
        p = special.expit(x @ mode)
        covariance = np.linalg.inv(x.T * (p * (1 - p)) @ x + np.eye(len(mode)) / prior_sd**2)
        mode += covariance @ (x.T @ (y - p) - mode / prior_sd**2)
    proposal = stats.multivariate_normal(cov=covariance, seed=0)
    steps = np.kron([[1], [-1]], proposal.rvs(pairs))
    logs = [special.log_expit((2 * y - 1) * (x @ w)).sum() - w @ w / prior_sd**2 / 2 for w in mode + steps]
    return mode + special.softmax(logs - proposal.logpdf(steps)) @ steps, np.sqrt(covariance.diagonal())


def clinics(data: Mapping[str, np.ndarray]) -> Moments:
    """Those of base, effect, spread and each u in `ppl.examples.clinics`, by quadrature.

    Given the first three, each clinic is an integral over its own level, base + u.
    """
    level, base = np.linspace(-5, 4, 181), np.linspace(-1.3, 0.3, 33)[:, None]
    effect, spread = np.linspace(0.7, 1.3, 31)[:, None, None], np.linspace(0.4, 1.5, 31)
    counts = np.zeros((data["clinic"].max() + 1, 2, 2))
    np.add.at(counts, (data["clinic"], data["treated"], data["cured"]), 1)
    logits = level + effect * np.array([[0], [1]])
    logs = np.einsum("jtc,cetl->ejl", counts, special.log_expit([-logits, logits]))
    likelihood = np.exp(logs - logs.max(axis=(0, 2), keepdims=True))
    u = level - base[..., None]
    mass, first, second = (
        np.einsum("ejl,bsl->ebsj", likelihood, u**n * stats.norm.pdf(u, 0, spread[:, None]), optimize=True)
        for n in range(3)
    )
    priors = stats.norm.logpdf(base, 0, 5) + stats.norm.logpdf(effect, 0, 5) + stats.halfcauchy.logpdf(spread, 0, 2.5)
    weights = special.softmax(np.log(mass).sum(-1) + priors)
    shared = np.stack(np.broadcast_arrays(base, effect, spread), axis=-1)
    mean, square = (
        np.tensordot(weights, np.concatenate([shared**n, own / mass], axis=-1), 3)
        for n, own in [(1, first), (2, second)]
    )
    return mean, np.sqrt(square - mean**2)
