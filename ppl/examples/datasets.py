"""The small data sets that ship with the examples. Their credits and terms are in data/README.md."""

from pathlib import Path

import pandas as pd
import scipy.sparse

FOLDER = Path(__file__).parent / "data"


def speeches() -> tuple[scipy.sparse.csr_array, list[str]]:
    """Word counts in passages of State of the Union messages since 1945, and the word of each column."""
    return scipy.sparse.load_npz(FOLDER / "speeches.npz"), _table("vocabulary")["word"].tolist()


def penguins() -> pd.DataFrame:
    """The species and four body measurements of 342 penguins."""
    return _table("penguins")


def fertility() -> pd.DataFrame:
    """Births per woman, in the columns country, year and fertility. An unknown rate has no row."""
    return _table("fertility")


def flies() -> pd.DataFrame:
    """The genotype of 163 fruit flies, the days that each was seen to live, and 1 if it was lost before it died."""
    return _table("flies")


def voters() -> pd.DataFrame:
    """The answers of 944 people in the 1996 American National Election Study, as the codes in data/README.md."""
    return _table("voters")


def _table(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv.xz", keep_default_na=False)
