"""Sweeps of coordinate ascent as a paper's author would write them in NumPy. Only the admixture's takes the ELBO.

Each function is given the data and the posterior to start from, and returns its sweep. A sweep returns one variable's
posterior mean, by which a test checks that it has the same fixed point as the generated one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import betaln, digamma, expit, gammaln, softmax

Sweep = Callable[[], Any]


def mean_logs(concentration: Any) -> Any:
    """E[log p] under a Dirichlet on the last axis."""
    return digamma(concentration) - digamma(concentration.sum(-1, keepdims=True))


def concentration_of(posterior: Any) -> Any:
    return np.array(posterior.params["concentration"])


def successes_and_failures(posterior: Any) -> Any:
    return np.stack(list(posterior.params.values()), -1)


class Admixture:
    """The state of the admixture's loop: Dirichlet shares for each person, and Beta rates for each group and locus."""

    def __init__(self, genotypes: Any, shares: Any, rates: Any) -> None:
        self.counts = [genotypes.sum(2).astype(float), (1 - genotypes).sum(2).astype(float)]
        self.shares, self.rates, self.elbo = shares, rates, -np.inf

    def __call__(self) -> Any:
        (people, groups), log_shares, log_rates = self.shares.shape, mean_logs(self.shares), mean_logs(self.rates)
        self.elbo = (
            np.sum((1 / groups - self.shares) * log_shares + gammaln(self.shares))
            - gammaln(self.shares.sum(1)).sum()
            - people * groups * gammaln(1 / groups)
            + np.sum((1 - self.rates) * log_rates)
            + betaln(self.rates[..., 0], self.rates[..., 1]).sum()
        )
        left, pulls = np.exp(log_shares), 0.0
        for allele, count in enumerate(self.counts):
            right = np.exp(log_rates[..., allele])
            normaliser = left @ right
            self.elbo += np.sum(count * np.log(normaliser))
            ratio = count / normaliser
            pulls = pulls + ratio @ right.T
            self.rates[..., allele] = 1 + right * (left.T @ ratio)
        self.shares = 1 / groups + left * pulls
        return self.shares / self.shares.sum(1, keepdims=True)


def admixture(data: Any, fit: Any) -> Sweep:
    return Admixture(data["g"], concentration_of(fit["share"]), successes_and_failures(fit["rate"]))


def spike_and_slab(data: Any, fit: Any) -> Sweep:
    y, z, tau, loadings = data["y"], np.array(fit["z"].mean), np.array(fit["tau"].mean), np.array(fit["loading"].mean.T)
    spread, squares, total = np.array(fit["z"].cov[0]), np.empty_like(loadings), (y * y).sum(0)

    def sweep() -> Any:
        gram, pulls = z.T @ z + len(y) * spread, z.T @ y
        for k in range(len(gram)):
            variance = 1 / (1 + tau * gram[k, k])
            slab = variance * tau * (pulls[k] - gram[k] @ loadings + gram[k, k] * loadings[k])
            on = expit(np.log(0.25 * np.sqrt(variance)) + slab**2 / (2 * variance))
            loadings[k], squares[k] = on * slab, on * (slab**2 + variance)
        excess = squares - loadings**2
        errors = total + ((gram @ loadings - 2 * pulls) * loadings).sum(0) + gram.diagonal() @ excess
        tau[:] = (1 + len(y) / 2) / (1 + errors / 2)
        spread[:] = np.linalg.inv(np.diag(1 + excess @ tau) + (tau * loadings) @ loadings.T)
        z[:] = y @ (tau * loadings).T @ spread
        return z

    return sweep


def single_effects(data: Any, fit: Any) -> Sweep:
    x, y = data["x"], data["y"]
    precision, fitted = 4 + (x * x).sum(0), np.array(fit["contribution"].mean.T, order="C")

    def sweep() -> Any:
        for own in fitted:
            size = (y - fitted.sum(0) + own) @ x / precision
            own[:] = x @ (size * softmax((precision * size**2 - np.log(precision)) / 2))
        return fitted.T

    return sweep


def degree_corrected(data: Any, fit: Any) -> Sweep:
    """Each node moves as if the others stood still. Its pair with itself is not told from other pairs."""
    edges, groups = data["edges"].astype(float), np.array(fit["z"].mean)
    sends, gets, out_degree, in_degree = (
        np.array(fit["sends"].mean),
        np.array(fit["gets"].mean),
        edges.sum(1),
        edges.sum(0),
    )

    def sweep() -> Any:
        forward, backward, senders, getters = edges @ groups, edges.T @ groups, sends @ groups, gets @ groups
        shape, rate = 1 + groups.T @ forward, 10 + np.outer(senders, getters)
        logs, sent, got = digamma(shape) - np.log(rate), shape / rate @ getters, senders @ (shape / rate)
        logits = forward @ logs.T + backward @ logs - np.outer(sends, sent) - np.outer(gets, got)
        groups[:] = softmax(logits + mean_logs(1 + groups.sum(0)), 1)
        sends[:], gets[:] = (2 + out_degree) / (2 + groups @ sent), (2 + in_degree) / (2 + groups @ got)
        return shape / rate

    return sweep


def latent_blocks(data: Any, fit: Any) -> Sweep:
    x, rows, columns = data["x"].astype(float), np.array(fit["z"].mean), np.array(fit["w"].mean)

    def sweep() -> Any:
        by_kind = x @ columns
        ones, cells = rows.T @ by_kind, np.outer(rows.sum(0), columns.sum(0))
        log_p, log_not = np.moveaxis(mean_logs(1 + np.stack([ones, cells - ones], -1)), -1, 0)
        rows[:] = softmax(by_kind @ (log_p - log_not).T + log_not @ columns.sum(0) + mean_logs(1 + rows.sum(0)), 1)
        logits = x.T @ rows @ (log_p - log_not) + rows.sum(0) @ log_not + mean_logs(1 + columns.sum(0))
        columns[:] = softmax(logits, 1)
        return (1 + ones) / (2 + cells)

    return sweep


def poisson_tensor(data: Any, fit: Any) -> Sweep:
    cells = np.nonzero(data["y"])
    counts, sides = data["y"][cells], [[np.array(array) for array in fit[name].params.values()] for name in "abc"]
    adders = [
        sparse.csr_array((np.ones(len(at)), (at, np.arange(len(at)))), (size, len(at)))
        for at, size in zip(cells, data["y"].shape, strict=True)
    ]

    def sweep() -> Any:
        a, b, c = ((np.exp(digamma(shape)) / rate)[at] for (shape, rate), at in zip(sides, cells, strict=True))
        shares = a * b * c
        shares *= (counts / shares.sum(1))[:, None]
        for side, adder in zip(sides, adders, strict=True):
            first, second = ((other[0] / other[1]).sum(0) for other in sides if other is not side)
            side[:] = 0.3 + adder @ shares, 0.5 + first * second
        return sides[0][0] / sides[0][1]

    return sweep


def mixed_membership(data: Any, fit: Any) -> Sweep:
    shares, chances = concentration_of(fit["theta"]), successes_and_failures(fit["B"])
    pairs = np.zeros((2, len(shares), len(shares)))
    pairs[1 - data["edge"], data["i"], data["j"]] = 1

    def sweep() -> Any:
        nodes, tables, pulls = np.exp(mean_logs(shares)), np.exp(mean_logs(chances)), 0.0
        for outcome, seen in enumerate(pairs):
            table = tables[..., outcome]
            ratio = seen / (nodes @ table @ nodes.T)
            ahead = ratio @ nodes
            pulls = pulls + ahead @ table.T + ratio.T @ nodes @ table
            chances[..., outcome] = 1 + table * (nodes.T @ ahead)
        shares[:] = 0.1 + nodes * pulls
        return chances[..., 0] / chances.sum(-1)

    return sweep


def markov_mixture(data: Any, fit: Any) -> Sweep:
    groups, pages = np.array(fit["z"].mean), fit["moves"].mean.shape[-1]
    places = (data["who"], data["here"] * pages + data["there"])
    clicks = sparse.csr_array((np.ones(len(data["who"])), places), (len(groups), pages**2))

    def sweep() -> Any:
        moves = 0.5 + (clicks.T @ groups).T.reshape(-1, pages, pages)
        groups[:] = softmax(clicks @ mean_logs(moves).reshape(len(moves), -1).T + mean_logs(1 + groups.sum(0)), 1)
        return moves / moves.sum(-1, keepdims=True)

    return sweep


def factorization_machine(data: Any, fit: Any) -> Sweep:
    """Each number moves in turn, with the errors kept up to date. The noise and some variance terms are left out."""
    x, y, w, v = np.ascontiguousarray(data["x"].T), data["y"], np.array(fit["w"].mean), np.array(fit["v"].mean.T)
    squares, spreads, tau = x * x, np.array(fit["v"].var.T), float(fit["tau"].mean)

    def sweep() -> Any:
        sums, variances = v @ x, spreads @ squares
        errors = y - w @ x - (sums**2 - v**2 @ squares).sum(0) / 2
        step = np.linalg.solve(np.eye(len(w)) + tau * x @ x.T, tau * x @ errors - w)
        w[:] += step
        errors -= step @ x
        for k, p in np.ndindex(v.shape):
            slope, others = x[p] * (sums[k] - x[p] * v[k, p]), variances[k] - squares[p] * spreads[k, p]
            spread = 1 / (1 + tau * (slope @ slope + squares[p] @ others))
            change = spread * tau * (slope @ (errors + slope * v[k, p])) - v[k, p]
            errors -= change * slope
            sums[k] += change * x[p]
            v[k, p], spreads[k, p], variances[k] = v[k, p] + change, spread, others + squares[p] * spread
        return w

    return sweep
