# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # From a formula to a contrast
#
# A whole analysis of a real table: a design matrix from a formula, a fit, a predictive check, cross-validation and a
# contrast. It needs `pip install formulaic arviz`.
#
# The question is whether two species of penguin differ in mass once their size is allowed for.

# %%
import arviz as az
import formulaic
import matplotlib.pyplot as plt
import pandas as pd

import ppl
from ppl.examples import datasets

penguins = datasets.penguins()
table = pd.DataFrame(
    {
        "species": penguins["species"],
        "flipper": penguins["flipper_length_mm"] / 10,
        "mass": penguins["body_mass_g"] / 1000,
    }
)
design = formulaic.model_matrix("center(flipper) + species", table)
design.head(3)

# %% [markdown]
# ## One model for any formula
#
# The plate of terms takes its members from the columns of the design matrix, so the coefficients come back with the
# formula's names. Mass is in kilograms and the flipper in centimetres.

# %%
with ppl.Model("Regression") as model:
    term, noise = ppl.Plate("term"), ppl.HalfNormal("noise", scale=1.0)
    with term:
        b = ppl.Normal("b", 0.0, sd=5.0)
    with ppl.Plate("penguin"):
        ppl.Normal("mass", ppl.Data("x", over=term) @ b, sd=noise, observed=True)

fit = model.fit({"x": design, "mass": table["mass"]})
fit.summary()

# %% [markdown]
# ## A predictive check
#
# Data that is simulated from the fit should look like the real data. A simpler formula serves as a rival.

# %%
simple = model.fit({"x": formulaic.model_matrix("center(flipper)", table), "mass": table["mass"]})
draws = {"flipper": simple.to_arviz(), "flipper + species": fit.to_arviz()}

_, panel = plt.subplots(figsize=(7, 2.8), layout="constrained")
az.plot_ppc(draws["flipper + species"], num_pp_samples=40, random_seed=0, ax=panel, textsize=10)
plt.show()

# %% [markdown]
# A sharper check asks about what the question needs. Here is the share of simulated data sets in which a species is
# heavier, on average, than it really is. A share near 0 or 1 is a misfit.

# %%
actual = table.groupby("species")["mass"].mean()
shares = {}
for name, each in {"flipper": simple, "flipper + species": fit}.items():
    simulated = pd.DataFrame(each.predict("mass").sample(1000).T).groupby(table["species"]).mean()
    shares[name] = simulated.gt(actual, axis=0).mean(axis=1)
checks = pd.DataFrame(shares).T
checks

# %% [markdown]
# By its flipper alone, a Chinstrap is nearly always predicted to be too heavy.
#
# ## Cross-validation
#
# ArviZ estimates how well each fit would predict a penguin that it had not seen. The difference, `elpd_diff`, is more
# than twice its standard error, `dse`.

# %%
ranking = az.compare(draws)
ranking[["elpd_loo", "p_loo", "elpd_diff", "dse", "warning"]].round(1)

# %% [markdown]
# ## A contrast
#
# Each species' coefficient compares it with the Adelie. The difference of two is an expression, which a fit reads as it
# does a variable, with their covariance taken into account. The mean of a comparison is its probability.

# %%
difference = b["species[T.Gentoo]"] - b["species[T.Chinstrap]"]
gap, chance = fit[difference], fit[difference > 0.2].mean
low, high = gap.interval(0.95)
print(f"At the same flipper length a Gentoo is {gap.mean:.2f} kg heavier than a Chinstrap ({low:.2f} to {high:.2f}).")
print(f"The probability that it is over 0.2 kg heavier is {chance:.3f}.")

# %% [markdown]
# New rows go through the same formula, which remembers the centring and the levels.

# %%
new = pd.DataFrame({"species": ["Chinstrap", "Gentoo"], "flipper": 20.5})
fit.predict("mass", {"x": design.model_spec.get_model_matrix(new)}).to_frame()
