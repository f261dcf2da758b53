"""The three examples, with simulated data of any size."""

from unittest import mock

import numpy as np
from helpers.random_data import Subject
from helpers.twin import World
from scipy import sparse

from ppl.examples import gmm, lda, mf


def _subject(example, options, world, data):
    def declare(language):
        with mock.patch.object(example, "ppl", language):
            return example.model(**options)

    return Subject(example.__name__, declare, world, data)


def mixture(rows=30, components=3):
    rng = np.random.default_rng(0)
    x = rng.normal(np.array([[-2, 0], [0, 2], [2, 0]])[rng.integers(3, size=rows)], 0.5)
    world = World({"n": rows, "d": 2, "k": components}, {"x": x})
    return _subject(gmm, {"components": components, "concentration": 1.0}, world, {"x": x})


def topics(docs=8, words=10, tokens=160):
    """Even documents favour even words."""
    rng = np.random.default_rng(0)
    doc = rng.integers(docs, size=tokens)
    word = 2 * rng.integers(words // 2, size=tokens) + (doc + (rng.random(tokens) < 0.1)) % 2
    counts = sparse.coo_array((np.ones(tokens), (doc, word)), (docs, words)).tocsr()
    cells, sizes = counts.tocoo(), {"topic": 2, "word": words, "doc": docs, "token": counts.nnz}
    world = World(sizes, {"w": cells.col.astype(float)}, {"token": cells.row}, {"token": cells.data})
    return _subject(lda, {"topics": 2, "alpha": 0.5, "eta": 0.5}, world, {"w": counts})


def ratings(users=8, items=6, cells=60):
    rng = np.random.default_rng(0)
    i, j = (rng.permutation(np.arange(cells) % size) for size in (users, items))
    data = {"user": i, "item": j, "rating": rng.normal(rng.normal(0, 2, users)[i] * rng.normal(size=items)[j], 0.3)}
    world = World({"user": users, "item": items, "factor": 2, "cell": cells}, data)
    return _subject(mf, {"rank": 2, "vague": 1.0}, world, data)


EXAMPLES = [mixture, topics, ratings]
