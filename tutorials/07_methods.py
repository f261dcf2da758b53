# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # EM, VB and Gibbs, and choosing a model
#
# The three methods read the same conditionals. EM takes each one's mode, variational Bayes its expectations, and Gibbs
# a draw. Here they fit one mixture of two overlapping normals.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl

data = {"x": np.random.default_rng(0).normal([-1.3, 1.3], 1.0, (75, 2)).ravel()}


def mixture(components):
    with ppl.Model("Mixture") as model:
        k = ppl.Plate("k", components)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=5.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    return model


# %% [markdown]
# ## One model, three ways
#
# They agree on where the upper component lies. EM gives no spread. The mean-field spread is too small, because q cuts
# the means from the assignments. The default puts that dependence back, and comes close to the draws.

# %%
model = mixture(2)
fits = {method: model.fit(data, method=method) for method in ["em", "vb", "gibbs"]}
fits["mean field"] = model.fit(data, refine=False)

upper = pd.DataFrame({name: fit["mu"].to_frame().sort_values("mean").iloc[-1] for name, fit in fits.items()})
upper.loc[["mean", "sd"]].T.round(3)

# %%
grid = np.linspace(0.7, 2.1, 200)
plt.figure(figsize=(7, 3), layout="constrained")
plt.hist(fits["gibbs"]["mu"].sample(4000).max(axis=1), 50, density=True, color="lightgrey", label="gibbs")
for name in ["mean field", "vb"]:
    mean, sd = upper.loc[["mean", "sd"], name]
    plt.plot(grid, np.exp(-(((grid - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi)), label=name)
plt.axvline(upper.loc["mean", "em"], color="black", linestyle=":", label="em")
plt.xlabel("mean of the upper component")
plt.legend()
plt.show()

# %% [markdown]
# ## How many components?
#
# A mixture is a singular model, so counting its parameters, as AIC and BIC do, is not valid. These three criteria are.
# Each is on a scale where lower is better.
#
# | Criterion | It estimates | It asks |
# |---|---|---|
# | Free energy, `-fit.elbo` | Minus the log evidence, from above | Which model made the data? |
# | WBIC | Minus the log evidence | The same |
# | WAIC, times the number of rows | Minus the log density of as many new rows | Which model predicts best? |

# %%
criteria = {}
for components in [1, 2, 3]:
    model = mixture(components)
    fit = model.fit(data)
    criteria[components] = {
        "free energy": -fit.elbo,
        "WBIC": ppl.wbic(model, data, draws=300, warmup=50),
        "WAIC": len(data["x"]) * fit.waic(),
    }

criteria = pd.DataFrame(criteria).T.rename_axis("components")
criteria.round(1)

# %%
(criteria - criteria.min()).plot(marker="o", xticks=[1, 2, 3], ylabel="nats above the best", figsize=(7, 3))
plt.yscale("symlog", linthresh=5)
plt.show()

# %% [markdown]
# All three rule out one component. The free energy and WBIC charge for a third, and choose two. WAIC hardly tells two
# from three, because a spare component does little harm to predictions.
#
# The free energy comes with every fit, and `ppl.compare` sets several side by side.
