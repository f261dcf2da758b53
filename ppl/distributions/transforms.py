"""Maps between a constrained set and unconstrained numbers."""

import numpy as np
from scipy import special

from ppl.distributions.constraints import POSITIVE_DEFINITE, Array, Constraint
from ppl.ir.functions import log

# Keeps an entry that is exactly 0 at 0, and finite on the way.
LOWEST_LOG = -800.0


def unconstrain(x: Array, constraint: Constraint) -> Array:
    if constraint is POSITIVE_DEFINITE:
        # x = L D L', with the logs of D on the diagonal of L.
        root = np.linalg.cholesky(x)
        diagonal = np.einsum("...ii->...i", root)
        free = root / diagonal[..., None, :]
        np.einsum("...ii->...i", free)[...] = 2 * np.log(diagonal)
        return free
    if constraint.low != 0:
        return x
    logs = np.maximum(log(x), LOWEST_LOG)
    return logs - np.maximum(log(1 - x), LOWEST_LOG) if constraint.high == 1 and constraint.rank == 0 else logs


def constrain(free: Array, constraint: Constraint) -> Array:
    if constraint is POSITIVE_DEFINITE:
        root = (np.tril(free, -1) + np.eye(free.shape[-1])) * np.exp(np.einsum("...ii->...i", free) / 2)[..., None, :]
        return root @ root.swapaxes(-1, -2)
    if constraint.low != 0:
        return free
    if constraint.high != 1:
        return np.asarray(np.exp(free))
    return special.softmax(free, axis=-1) if constraint.rank else np.asarray(special.expit(free))


def log_jacobian(free: Array, value: Array, constraint: Constraint) -> Array:
    """The share of each entry in the log of the volume that `constrain` gives to a unit of `free`, up to a constant."""
    if constraint is POSITIVE_DEFINITE:
        return free * np.diag(np.arange(free.shape[-1], 0, -1))
    if constraint.low != 0:
        return np.zeros(free.shape)
    if constraint.rank:
        return np.asarray(np.where(free > LOWEST_LOG, log(value), 0.0))
    return np.asarray(log(value) + log(1 - value) if constraint.high == 1 else log(value))
