"""Small data for every gallery model, and the ways in which real data is hard.

cd tests && python -m helpers.hard_data   # every model under every hardship
"""

import importlib
import warnings
from itertools import product

import numpy as np
from helpers.survey import reads_without_nan, stays_put, tally
from scipy import sparse

import ppl
from ppl import examples
from ppl.examples import party

ROWS = 24


def _table(name):
    """Columns with the rows first."""
    rng = np.random.default_rng(0)
    y, x, counts = rng.normal(size=ROWS), rng.normal(size=(ROWS, 4)), rng.poisson(2.0, (ROWS, 5))
    group, other, bits = np.arange(ROWS) % 4, np.arange(ROWS) // 4, rng.integers(2, size=ROWS)
    return {
        "lda": {"w": counts},
        "gmm": {"x": x[:, :2] + 4 * bits[:, None]},
        "mf": {"user": group, "item": other, "rating": y + group * other / 4},
        "regression": {"x": x[:, :3], "y": y + x[:, 0]},
        "selection": {"x": x, "y": y + 2 * x[:, 0]},
        "robust": {"x": x[:, 0], "y": y + x[:, 0]},
        "softmax": {"x": x, "species": group % 3},
        "slopes": {"subject": group, "day": other * 1.0, "y": y + 2 * group + other * (group % 2)},
        "pooling": {"y": 3 * y, "error": np.exp(x[:, 0] / 4)},
        "clinics": {"clinic": group, "treated": other % 2.0, "cured": bits},
        "hmm": {"count": counts[:, 0] + 8 * (other > 2)},
        "kalman": {"y": y + x[:, 0].cumsum()},
        "changepoint": {"year": np.arange(ROWS) * 1.0, "count": counts[:, 0] + 8 * (other > 2)},
        "pca": {"x": x + y[:, None]},
        "nmf": {"x": counts},
        "raters": {"item": other, "rater": group, "answer": (other + bits * (group > 1)) % 3},
        "communities": {"i": other, "j": (other + 1 + group) % 6, "edge": bits},
        "lifetimes": {"genotype": group, "days": 40 * np.exp(y / 3), "lost": bits * (other < 2)},
        "party": {"x": np.resize(x.T, (len(party.INPUTS), ROWS)).T, "party": np.arange(ROWS) % 7},
        "items": {"answer": counts[:, :3] % 3},
    }[name]


GALLERY = (*examples.MAIN, *examples.GALLERY)
SMALL = {"lda": {"topics": 3}, "gmm": {"components": 3}, "mf": {"rank": 2}, "nmf": {"rank": 2}, "pca": {"most": 2}}
SIZES = SMALL | {"hmm": {"states": 3}, "communities": {"communities": 3}}


def _is_real(column):
    return column.dtype == float


def _scaled(scale):
    """Counts cannot shrink, so they grow by the same factor."""

    def change(column, kind):
        if _is_real(column):
            return column * scale
        return column * int(max(scale, 1 / scale)) if kind == "count" else column

    return change


def _last_column(value):
    def change(column, kind):
        if column.ndim < 2:
            return column
        return np.column_stack([column[:, :-1], value(column)]).astype(column.dtype)

    return change


def _first_group_missing(column, kind):
    return column if kind in ("data", "index") else np.where((np.arange(ROWS) % 4 > 0), column.T, np.nan).T


CHANGES = {
    "as it is": lambda column, kind: column,
    "no rows": lambda column, kind: column[:0],
    "one row": lambda column, kind: column[:1],
    "two rows": lambda column, kind: column[:2],
    "identical rows": lambda column, kind: column[[3] * ROWS],
    "constant outcome": lambda column, kind: column if kind in ("data", "index") else np.ones_like(column),
    "zero outcome": lambda column, kind: column if kind in ("data", "index") else np.zeros_like(column),
    "constant inputs": lambda column, kind: np.ones_like(column) if kind == "data" else column,
    "constant column": _last_column(lambda column: np.ones(ROWS)),
    "duplicate column": _last_column(lambda column: column[:, 0]),
    "one column": lambda column, kind: column[:, :1] if column.ndim > 1 else column,
    "one group": lambda column, kind: 0 * column if kind == "index" else column,
    "all missing": lambda column, kind: column if kind in ("data", "index") else np.nan * column,
    "a group with no rows": _first_group_missing,
    "scale 1e-8": _scaled(1e-8),
    "scale 1e-4": _scaled(1e-4),
    "scale 1e4": _scaled(1e4),
    "scale 1e8": _scaled(1e8),
    "offset outcome": lambda column, kind: column + 10**9 if kind in ("count", "real") else column,
    "offset inputs": lambda column, kind: column + 1e9 if kind == "data" else column,
}
COMPONENTS = {"one component": 1, "more components than rows": ROWS + 6}
HARDSHIPS = [*CHANGES, *COMPONENTS]


def _kind(variable):
    if variable.kind != "observed":
        return variable.kind
    return {"Poisson": "count", "Bernoulli": "label", "Categorical": "label", "Ordinal": "label"}.get(
        type(variable.distribution).__name__, "real"
    )


def hard_case(name, hardship):
    """The model, its data and its options; or `None` where the hardship changes nothing."""
    sizes = SIZES.get(name, {})
    if hardship in COMPONENTS:
        sizes = dict.fromkeys(sizes, COMPONENTS[hardship])
    model, table = importlib.import_module(f"ppl.examples.{name}").model(**sizes), _table(name)
    change = CHANGES.get(hardship, CHANGES["as it is"])
    data = {key: change(column, "count" if name == "lda" else _kind(model.graph[key])) for key, column in table.items()}
    is_same = all(np.array_equal(data[key], table[key]) for key in table) and sizes == SIZES.get(name, {})
    if is_same and hardship != "as it is":
        return None
    if name == "lda":
        data["w"] = sparse.csr_array(np.nan_to_num(data["w"]))
    splits = {"blocks": [["s", "slab"]], "independent": {"s": ["d"], "slab": ["d"]}}
    return model, data, splits if name == "selection" else {}


def has_no_answer(name, hardship):
    """There is nothing to fit, or not the columns that the model declares, or a likelihood with no maximum."""
    is_exact_fit = hardship in ("one row", "identical rows", "constant outcome", "zero outcome")
    return (
        hardship in ("no rows", "all missing")
        or (name, hardship) in {("lda", "zero outcome"), ("regression", "one column"), ("softmax", "one column")}
        or (name in ("slopes", "kalman") and is_exact_fit)
    )


def endure(name, hardship, **limits):
    """The outcome, in a word. Anything else that happens raises."""
    model, data, options = hard_case(name, hardship)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            fit = model.fit(data, **options, **limits, threads=1)
        except ppl.Error:
            if not has_no_answer(name, hardship):
                raise
            return "refused"
        reads_without_nan(fit)
        warned = {warning.category for warning in caught}
        assert fit.converged or ppl.ConvergenceWarning in warned, "it has not converged, and does not say so"
        # Its prior makes this Wishart's scale matrix 1e16 times longer than it is wide, so the bound is good to 1 nat.
        is_blurred = (name, hardship) == ("gmm", "offset outcome") and ppl.PriorWarning in warned
        if fit.converged and not is_blurred:
            stays_put(model, data, options, fit)
    return "converged" if fit.converged else "not converged"


if __name__ == "__main__":
    tally(lambda case: endure(*case), (case for case in product(GALLERY, HARDSHIPS) if hard_case(*case)))
