# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A first model
#
# Do penguins with longer flippers weigh more, and does that differ between species? We write a model, look at its
# diagram and its derivation, fit it, and predict. Open this file as a notebook with Jupytext, or run it as a script.
#
# The data is Kristen Gorman's, from Palmer Station LTER.

# %%
import ppl
from ppl.examples import datasets

penguins = datasets.penguins()
table = penguins.assign(flipper=(penguins["flipper_length_mm"] - 200) / 10, mass=penguins["body_mass_g"] / 1000)
table[["species", "flipper", "mass"]].head()

# %% [markdown]
# ## The model
#
# Each species has its own line. A plate says what repeats, and an `Index` says which species a row belongs to.
# Variables that take data are named after the table's columns.

# %%
with ppl.Model("Penguin mass") as model:
    species, penguin = ppl.Plate("species"), ppl.Plate("penguin")
    tau = ppl.Gamma("tau", 1.0, rate=0.1)
    with species:
        a, b = ppl.Normal("a", 4.0, sd=2.0), ppl.Normal("b", 0.0, sd=1.0)
    with penguin:
        s = ppl.Index("species", species)
        ppl.Normal("mass", a[s] + b[s] * ppl.Data("flipper"), precision=tau, observed=True)

model.diagram()

# %% [markdown]
# ## The derivation
#
# It needs no data. Each species' intercept and slope are found to form one Gaussian block.

# %%
model.derive()

# %% [markdown]
# ## The fit
#
# The derivation cuts the dependence between the lines and the noise. The fit puts it back, so the summary calls each
# variable "refined".

# %%
fit = model.fit(table)
fit.summary()

# %% [markdown]
# Ten more millimetres of flipper go with this many more kilograms:

# %%
fit["b"].to_frame()

# %%
fit.plot("b")

# %% [markdown]
# Any expression has a posterior too. Is the Gentoo line steeper than the Adelie one?

# %%
fit[b["Gentoo"] - b["Adelie"]].interval(0.95)

# %% [markdown]
# ## Prediction
#
# The interval for a new penguin includes the noise and the uncertainty about the line.

# %%
fit.predict("mass", {"species": ["Adelie", "Gentoo"], "flipper": [0.0, 2.0]}).to_frame()
