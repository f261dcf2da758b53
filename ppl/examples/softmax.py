"""Softmax regression: a link that is not conjugate, labels as data, and predictions for new rows."""

import pandas as pd

import ppl
from ppl.examples import datasets

BODY = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")


def model() -> ppl.Model:
    """The labels of plate `d` name the table's columns, and those of plate `k` come from the data."""
    with ppl.Model("Softmax regression") as softmax:
        n, d, k = ppl.Plate("n"), ppl.Plate("d", BODY), ppl.Plate("k")
        with k:
            b = ppl.Normal("b", 0.0, sd=3.0)
            with d:
                w = ppl.Normal("w", 0.0, sd=3.0)
        with n:
            ppl.Categorical("species", logits=b + ppl.Data("x", over=d) @ w, over=k, observed=True)
    return softmax


def data() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Standardised rows to train on, and others to test on."""
    penguins = datasets.penguins()
    body = penguins[list(BODY)]
    table = ((body - body.mean()) / body.std()).assign(species=penguins["species"])
    return table.iloc[::2], table.iloc[1::2]


def demo() -> ppl.Fit:
    """Tell a penguin's species from its measurements."""
    train, test = data()
    fit = model().fit(train)
    guess = fit.predict("species", test).mode
    print("Data: Kristen Gorman and Palmer Station LTER\n")
    print(pd.crosstab(pd.Series(guess, test.index, name="predicted"), test["species"]))
    print(f"\n{(guess == test['species']).mean():.1%} of {len(test)} held-out penguins are named rightly")
    return fit
