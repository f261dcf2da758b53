"""Item response theory: a graded response model, in which each person's trait is integrated out."""

import pandas as pd

import ppl
from ppl.examples import datasets

ITEMS = ["self", "party", "Clinton"]


def model() -> ppl.Model:
    """The model of Samejima (1969). Positive discriminations fix the direction of the trait."""
    with ppl.Model("Graded response") as items:
        item, level, cut = ppl.Plate("item", ITEMS), ppl.Plate("level", 3), ppl.Plate("cut", 2)
        with item:
            discrimination = ppl.Normal("discrimination", 1.0, sd=1.0, lower=0)
            cuts = ppl.Ordered("cuts", ppl.Normal.dist(0.0, sd=3.0), over=cut)
        with ppl.Plate("person"):
            trait = ppl.Normal("trait", 0.0, sd=1.0)
            with item:
                ppl.Ordinal("answer", cuts, logits=discrimination * trait, over=level, observed=True)
    return items


def data() -> dict[str, pd.DataFrame]:
    """Each voter's answers as 0, 1 or 2. A 2 is to be right of centre, to be Republican, or to put Clinton far left."""
    voters = datasets.voters()
    centred = pd.DataFrame({"self": voters["self"] - 4, "party": voters["party"] - 3, "Clinton": 3 - voters["Clinton"]})
    return {"answer": centred.clip(-1, 1) + 1}


def demo() -> ppl.Fit:
    """Find how well each question tells conservatives from liberals."""
    fit = model().fit(data())
    for name, mean, sd in zip(ITEMS, fit["discrimination"].mean, fit["discrimination"].sd, strict=True):
        print(f"The question on {name} has discrimination {mean:.2f} ± {sd:.2f}")
    return fit
