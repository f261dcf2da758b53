"""Clustering rows by k-means, on a sample of them."""

import math

import numpy as np

from ppl.numerics.arrays import Array

ROWS_CLUSTERED, ENTRIES_CLUSTERED, LLOYD_STEPS = 4096, 2**23, 8


def clustered(
    arrays: list[Array], shape: tuple[int, ...], states: int, rng: np.random.Generator, attempt: int, tries: int
) -> Array:
    """Return a cluster for each row, from the tightest of `tries` clusterings. Arrays begin with the rows' `shape`.

    Even attempts standardise each column and odd ones do not. Every other pair of attempts leaves out Lloyd's steps.
    """
    count = math.prod(shape)
    step = 1 + min(count, ROWS_CLUSTERED) * sum(array.size for array in arrays) // (count * ENTRIES_CLUSTERED)
    columns = [(array[..., ::step] if array.ndim > len(shape) else array).reshape(count, -1) for array in arrays]

    def points(rows: Array | slice) -> Array:
        return np.hstack([array[rows] for array in columns])

    sample = points(np.sort(rng.choice(count, min(count, max(ROWS_CLUSTERED, 32 * states)), replace=False)))
    middle, sd = sample.mean(axis=0), sample.std(axis=0)
    unit = np.where(sd > 0, sd, 1.0) if attempt % 2 == 0 else sd.max() or 1.0
    sample, steps = (sample - middle) / unit, LLOYD_STEPS if attempt % 4 < 2 else 0
    clusterings = [_centres(sample, states, rng, steps) for _ in range(tries)]
    centres = min(clusterings, key=lambda found: np.square(sample - found[_nearest(sample, found)]).sum())
    runs = (points(slice(start, start + ROWS_CLUSTERED)) for start in range(0, count, ROWS_CLUSTERED))
    return np.concatenate([_nearest((run - middle) / unit, centres) for run in runs]).reshape(shape)


def _nearest(points: Array, centres: Array) -> Array:
    scores = points @ centres.T
    scores -= np.einsum("kd,kd->k", centres, centres) / 2
    return scores.argmax(axis=1).astype(np.min_scalar_type(len(centres)))


def _centres(points: Array, count: int, rng: np.random.Generator, steps: int) -> Array:
    """Choose centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), and then take Lloyd's steps."""
    norms = np.einsum("nd,nd->n", points, points)

    def distances(rows: Array) -> Array:
        return np.maximum(norms[rows, None] - 2 * points[rows] @ points.T + norms, 0)

    chosen = [rng.integers(len(points))]
    nearest = distances(np.array(chosen))[0]
    while len(chosen) < count and nearest.sum() > 0:
        trials = rng.choice(len(points), 4 + 2 * int(math.log(count)), p=nearest / nearest.sum())
        options = np.minimum(distances(trials), nearest)
        best = options.sum(axis=1).argmin()
        nearest = options[best]
        chosen.append(trials[best])
    centres = points[chosen]
    for _ in range(steps):
        codes = _nearest(points, centres)
        members = (codes == np.unique(codes)[:, None]).astype(float)
        centres, before = members @ points / members.sum(axis=1, keepdims=True), centres
        if np.array_equal(centres, before):
            break
    return centres
