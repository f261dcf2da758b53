"""True labels from unreliable raters (Dawid and Skene, 1979): a latent class that is read through an index."""

import numpy as np
import pandas as pd

import ppl

CLASSES, ACCURACY = 3, np.array([0.95, 0.9, 0.7, 0.4, 0.35, 0.35, 0.35])
TRUTH = np.random.default_rng(0).integers(CLASSES, size=300)


def model(classes: int = CLASSES) -> ppl.Model:
    """Each rater has a table of what they say for each true class. Its prior leans to the right answer."""
    with ppl.Model("Dawid-Skene") as raters:
        item, rater, k = ppl.Plate("item"), ppl.Plate("rater"), ppl.Plate("k", classes)
        said = ppl.Plate("said", like=k)
        pi, prior = ppl.Dirichlet("pi", 1.0, over=k), ppl.Data("prior", 1 + 2 * np.eye(classes), over=(k, said))
        with rater, k:
            confusion = ppl.Dirichlet("confusion", prior, over=said)
        with item:
            z = ppl.Categorical("z", pi)
        with ppl.Plate("n"):
            i, j = ppl.Index("item", item), ppl.Index("rater", rater)
            ppl.Categorical("answer", confusion[j, z[i]], observed=True)
    return raters


def data() -> pd.DataFrame:
    rng = np.random.default_rng(1)
    item, rater = np.divmod(np.arange(len(TRUTH) * len(ACCURACY)), len(ACCURACY))
    slip = (rng.random(len(item)) > ACCURACY[rater]) * rng.integers(1, CLASSES, len(item))
    return pd.DataFrame({"item": item, "rater": rater, "answer": (TRUTH[item] + slip) % CLASSES})


def demo() -> ppl.Fit:
    """Learn whom to trust, with no true label given."""
    answers = data()
    fit = model().fit(answers)
    votes = pd.crosstab(answers["item"], answers["answer"]).idxmax(axis=1)
    accuracy = np.einsum("k,rkk->r", fit["pi"].mean, fit["confusion"].mean)
    print(f"The raters' accuracies are {accuracy.round(2)}, simulated as {ACCURACY}")
    print(f"{np.mean(fit['z'].mode == TRUTH):.1%} of the labels are right, and {np.mean(votes == TRUTH):.1%} by vote")
    return fit
