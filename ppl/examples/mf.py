"""Matrix factorization with biases, learned prior means, and relevance precisions that choose the rank."""

import numpy as np

import ppl
from ppl.examples import datasets


def model(
    rank: int = 10, vague: float = 1e-3, *, row: str = "user", column: str = "item", value: str = "rating"
) -> ppl.Model:
    """A cell is an overall mean, a bias for its row and one for its column, and a product of their factors.

    Fit it to a long table with one line for each known cell.

    Args:
        rank: The largest number of factors.
        vague: The shape and rate of the Gamma prior on each precision.
        row, column, value: The names of the table's three columns.
    """

    def side(plate: ppl.Plate, bias_name: str, name: str) -> tuple[ppl.Expression, ppl.Expression]:
        bias_precision = ppl.Gamma(f"lambda_{bias_name}", vague, rate=vague)
        with factor:
            mean = ppl.Normal(f"m_{name}", 0.0, sd=1.0)
            relevance = ppl.Gamma(f"alpha_{name}", vague, rate=vague)
        with plate:
            bias = ppl.Normal(bias_name, 0.0, precision=bias_precision)
            with factor:
                return bias, ppl.Normal(name, mean, precision=relevance)

    with ppl.Model("Matrix factorization") as mf:
        rows, columns, factor = ppl.Plate(row), ppl.Plate(column), ppl.Plate("factor", rank)
        (a, u), (b, v) = side(rows, "a", "u"), side(columns, "b", "v")
        mu, tau = ppl.Normal("mu", 0.0, sd=1000.0), ppl.Gamma("tau", vague, rate=vague)
        with ppl.Plate("cell"):
            i, j = ppl.Index(row, rows), ppl.Index(column, columns)
            ppl.Normal(value, mu + a[i] + b[j] + u[i] @ v[j], precision=tau, observed=True)
    return mf


def demo() -> None:
    """Hide most of a table of fertility rates, fill it in, and print the error beside that of plain averages."""
    table = datasets.fertility()
    train = table.sample(frac=0.25, random_state=0)
    test = table.drop(train.index)
    print(f"Births per woman by country and year: {len(train):,} rates shown, {len(test):,} held out")
    print("Data: The World Bank, World Development Indicators\n")

    fit = model(row="country", column="year", value="fertility").fit(train)

    overall = train["fertility"].mean()
    effects = (test[by].map(train.groupby(by)["fertility"].mean() - overall).fillna(0) for by in ("country", "year"))
    guesses = {
        "overall average": overall,
        "country and year averages": overall + sum(effects),
        "matrix factorization": fit.predict("fertility", test).mean,
    }
    print("Held-out root mean squared error")
    for name, guess in guesses.items():
        print(f"  {name:27}{np.sqrt(np.mean((guess - test['fertility']) ** 2)):.3f}")
    # A factor is in use where countries differ along it by more than the uncertainty about each.
    in_use = fit["u"].mean.var(axis=0) > fit["u"].var.mean(axis=0)
    print(f"\n{in_use.sum()} of {len(in_use)} factors are in use")
    print(f"Bound {fit.elbo:,.1f} after {fit.sweeps} sweeps")
