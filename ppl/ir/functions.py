"""The entry-wise functions that an expression may apply, as array code. Generated code imports them by name."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from ppl.numerics import tails
from ppl.numerics.quadrature import gauss_hermite

# A finite stand-in for log 0, so that 0 log 0 is 0.
LOG_ZERO = tails.LOG_ZERO
# A log probability below this has a share of LOG_ZERO in it.
LOG_IMPOSSIBLE = LOG_ZERO / 1e6
HERMITE_NODES = 20

# From this many entries on, the compiled gamma functions repay loading Numba.
LEAST_FOR_GAMMA_KERNELS = 2_500
# From this many entries on, a temporary array is worth overwriting.
LARGE = 32_768

exp, cos, sin, tanh, arctan2, maximum, where = np.exp, np.cos, np.sin, np.tanh, np.arctan2, np.maximum, np.where
minimum, floor, arcsinh = np.minimum, np.floor, np.arcsinh
normal_cdf, log_normal_cdf = special.ndtr, special.log_ndtr
log_gamma_cdf, log_gamma_sf, log_beta_cdf = tails.log_gamma_cdf, tails.log_gamma_sf, tails.log_beta_cdf


def pi() -> float:
    return np.pi


def log(x: Any) -> Any:
    with suppress(FloatingPointError), np.errstate(divide="raise", invalid="ignore"):
        return np.log(x)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(np.log(x), LOG_ZERO)


def power(x: Any, exponent: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(x, dtype=float) ** exponent


def less(a: Any, b: Any) -> Any:
    return np.less(a, b).astype(float)


def less_equal(a: Any, b: Any) -> Any:
    return np.less_equal(a, b).astype(float)


def equal(a: Any, b: Any) -> Any:
    return np.equal(a, b).astype(float)


def _suits_kernels(x: Any) -> bool:
    """Whether an array is large, and in the range where a ninth power neither overflows nor vanishes."""
    return bool(np.size(x) >= LEAST_FOR_GAMMA_KERNELS and x.min() > 1e-300 and x.max() < 1e30)


def _with_shifted_logs(x: Any, shift: float) -> tuple[Any, Any, Any]:
    """log(x + shift), and flat views of x and of it, in the order of memory."""
    logs = np.add(x, shift, dtype=float)
    np.log(logs, out=logs)
    order = sorted(range(logs.ndim), key=logs.strides.__getitem__, reverse=True)
    return logs, np.ascontiguousarray(x.transpose(order), dtype=float).ravel(), logs.transpose(order).ravel()


def digamma(x: Any) -> Any:
    """The digamma function. At 0 it is `LOG_ZERO`: the mean log of an entry that stays 0."""
    if not _suits_kernels(x):
        return np.maximum(special.digamma(x), LOG_ZERO)
    from ppl.numerics.kernels.gamma import SHIFT, finish_digamma

    result, entries, out = _with_shifted_logs(x, SHIFT)
    finish_digamma(entries, out)
    return result


def lgamma(x: Any) -> Any:
    if not _suits_kernels(x):
        return special.gammaln(x)
    from ppl.numerics.kernels.gamma import SHIFT, start_lgamma

    result, entries, out = _with_shifted_logs(x, SHIFT)
    steps = np.empty_like(out)
    start_lgamma(entries, out, steps)
    out -= np.log(steps, out=steps)
    return result


def gamma_ratio(x: Any) -> Any:
    """gamma(x) / gamma(x + 1/2), whose two logs would cancel digits."""
    return 1 / special.poch(x, 0.5)


def log_bessel(x: Any) -> Any:
    """The log of the modified Bessel function I0."""
    return np.log(special.i0e(x)) + np.abs(x)


def bessel_ratio(x: Any) -> Any:
    """I1 / I0, the derivative of `log_bessel`."""
    return special.i1e(x) / special.i0e(x)


def angle_variance(concentration: Any) -> Any:
    """The mean square of a von Mises angle about 0, by quadrature over the arc that holds its mass."""
    nodes, weights = special.roots_legendre(40)
    concentration = np.asarray(concentration)[..., None]
    angles = (nodes + 1) / 2 * np.minimum(np.pi, 12 / np.sqrt(np.maximum(concentration, 1)))
    mass = weights * np.exp(-2 * concentration * np.sin(angles / 2) ** 2)
    return (mass * angles**2).sum(-1) / mass.sum(-1)


def _over_halves(function: Callable[[Any], Any], x: Any, size: Any) -> Any:
    return function(np.asarray(x)[..., None] - np.arange(np.max(size)) / 2).sum(-1)


def multilgamma(x: Any, size: Any) -> Any:
    """The log of the multivariate gamma function, whose integral diverges unless x > (size - 1) / 2.

    The product of gammas is finite there too, and would give an improper Wishart an ELBO.
    """
    product = _over_halves(lgamma, x, size) + size * (size - 1) / 4 * np.log(np.pi)
    return np.where(2 * x <= size - 1, np.inf, product)


def multidigamma(x: Any, size: Any) -> Any:
    return _over_halves(digamma, x, size)


def sigmoid(x: Any) -> Any:
    """NumPy's exp is vectorised, which makes this several times faster than SciPy's `expit`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(x, dtype=float)))


def log_sigmoid(x: Any) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def normal_hazard(x: Any) -> Any:
    """The derivative of `log_normal_cdf`."""
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


def log_laplace_cdf(x: Any) -> Any:
    return np.where(x < 0, x - np.log(2), np.log1p(-np.exp(-np.abs(x)) / 2))


def log1mexp(x: Any) -> Any:
    """log(1 - exp(x)), the log of the complement of a log probability. It is held finite where x is not negative."""
    x = np.minimum(x, -1e-200)
    return np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(np.minimum(x, -0.7))))


def hazard(log_density: Any, log_tail: Any) -> Any:
    """A density over a tail probability, given their logs. It is held finite where both vanish."""
    return np.exp(np.minimum(log_density - log_tail, 460.0))


def minus_log1p(x: Any) -> Any:
    """-log(1 + x). Like `minus_sqrt`, it is a function that the analyser knows to be convex."""
    return -np.log1p(x)


def minus_sqrt(x: Any) -> Any:
    return -np.sqrt(x)


def hermite_node(code: Any) -> Any:
    return gauss_hermite(HERMITE_NODES)[0][code]


def hermite_weight(code: Any) -> Any:
    return gauss_hermite(HERMITE_NODES)[1][code]


_OWN = (
    *(pi, log, power, sigmoid, log_sigmoid, normal_hazard, minus_log1p, minus_sqrt, hermite_node, hermite_weight),
    *(lgamma, digamma, multilgamma, multidigamma, gamma_ratio, log_bessel, bessel_ratio, angle_variance),
    *(less, less_equal, equal, exp, cos, sin, tanh, arctan2, arcsinh, maximum, minimum, floor, where),
    *(log1mexp, hazard, log_laplace_cdf, log_gamma_cdf, log_gamma_sf, log_beta_cdf),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {"normal_cdf": normal_cdf, "log_normal_cdf": log_normal_cdf}
FUNCTIONS |= {function.__name__: function for function in _OWN}
