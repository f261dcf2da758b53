"""The data that benchmarks share, and its splits. All of it is seeded."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

HELD_OUT = 0.1


def clusters(rows: int, dimensions: int, components: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised rows from Gaussians that overlap a little, and the component of each."""
    rng = np.random.default_rng(0)
    labels = rng.integers(components, size=rows)
    x = rng.standard_normal((rows, dimensions))
    x += rng.normal(0, 12 / dimensions**0.75, (components, dimensions))[labels]
    x -= x.mean(axis=0)
    x /= x.std(axis=0)
    return x, labels


def corpus(folder: Path, name: str) -> sparse.csr_array:
    return sparse.csr_array(sparse.load_npz(folder / name / "counts.npz"))


def split_corpus(counts: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    test = np.random.default_rng(0).permutation(counts.shape[0]) < HELD_OUT * counts.shape[0]
    return counts[~test], counts[test]


def ratings(folder: Path, name: str) -> pd.DataFrame:
    """One row for each pair, with users and items coded from 0."""
    table = pd.read_csv(folder / name / "ratings.csv", usecols=["user", "item", "rating"])
    table = table.drop_duplicates(["user", "item"], ignore_index=True)
    return table.assign(user=table["user"].factorize()[0], item=table["item"].factorize()[0])


def split_ratings(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The test rows are drawn at random, so some have a user or an item that training lacks."""
    test = table.sample(frac=HELD_OUT, random_state=0)
    return table.drop(test.index), test


def table(folder: Path, name: str, file: str | None = None) -> pd.DataFrame:
    return pd.read_csv(folder / name / f"{file or name}.csv")
