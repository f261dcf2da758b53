"""The few functions that a NumPy module defines for itself. It holds only those that it calls."""

SCIPY = (
    *("digamma", "gammaln", "multigammaln", "poch", "i0e", "i1e"),
    *("erfcx", "ndtr", "log_ndtr", "expit", "log_expit", "logsumexp", "softmax"),
    *("gammainc", "gammaincc", "betainc"),
)
"""The names that a module may import from `scipy.special`."""

_HERMITE = """\
# Gauss-Hermite quadrature for a standard normal.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss({nodes})
WEIGHTS /= WEIGHTS.sum()"""

HELPERS = {
    "NODES": _HERMITE,
    "WEIGHTS": _HERMITE,
    "einsum": """\
def einsum(subscripts, *arrays):
    return np.einsum(subscripts, *arrays, optimize=len(arrays) > 1)""",
    "log": '''\
def log(x):
    """The log, kept finite so that 0 log 0 is 0."""
    return np.log(np.maximum(x, 1e-300))''',
    "multidigamma": """\
def multidigamma(x, size):
    return sum(digamma(x - j / 2) for j in range(size))""",
    "sum_by": '''\
def sum_by(members, rows, shape):
    """The sum of the rows that belong to each member."""
    sums = np.zeros(shape)
    np.add.at(sums, members, rows)
    return sums''',
    "with_gaps": '''\
def with_gaps(x, harmless=None):
    """The array with a harmless value in place of each NaN, and 1 wherever it had none."""
    x = np.asarray(x, float)
    seen = ~np.isnan(x)
    return np.where(seen, x, x[seen][0] if harmless is None else harmless), 1.0 * seen''',
    "previous_rows": '''\
def previous_rows(parents):
    """The row before each row that has the same parent. A first row is its own."""
    previous, order = np.arange(len(parents)), np.argsort(parents, kind="stable")
    follows = parents[order[1:]] == parents[order[:-1]]
    previous[order[1:][follows]] = order[:-1][follows]
    return previous''',
    "solve": '''\
def solve(precisions, potentials, shapes, points=()):
    """Stack the parts of P and h, and return the parts of m = P⁻¹ h and of S = P⁻¹, and then the whole of S.

    Part i has the shape `shapes[i]`, after any axes along which the systems are separate. A point has no spread.
    """
    sizes = [int(np.prod(shape)) for shape in shapes]
    spans = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes))]
    first = precisions[0, 0]
    systems = np.shape(first)[: np.ndim(first) - 2 * len(shapes[0])]
    P, S = np.zeros((2, *systems, sum(sizes), sum(sizes)))
    for (i, j), part in precisions.items():
        P[..., spans[i], spans[j]] = part = np.reshape(part, (*systems, sizes[i], sizes[j]))
        P[..., spans[j], spans[i]] = part.swapaxes(-1, -2)
    members = np.shape(potentials[0])[: np.ndim(potentials[0]) - len(shapes[0])]
    h = np.concatenate([np.reshape(part, (*members, -1)) for part in potentials], axis=-1)
    m = np.linalg.solve(P, h[..., None])[..., 0]
    latent = np.flatnonzero(np.repeat([i not in points for i in range(len(sizes))], sizes))
    S[..., latent[:, None], latent] = whole = np.linalg.inv(P[..., latent[:, None], latent])
    means = [m[..., span].reshape(members + shape) for span, shape in zip(spans, shapes)]
    parts = list(zip(spans, shapes))
    return means, [[S[..., a, b].reshape(systems + x + y) for b, y in parts] for a, x in parts], whole''',
}
