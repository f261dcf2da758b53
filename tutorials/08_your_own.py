# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A model and a distribution of your own
#
# The library knows no model and holds no table of conjugate pairs. It reads both off the log densities. So a new
# distribution is one class, and every model that uses it is derived like any other.
#
# Our parts wear out: the longer one has run, the likelier it is to fail. The Rayleigh distribution describes that, with
# a hazard of `rate * t` at time t, and `ppl` does not have it.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ppl
from ppl.extend import PI, Distribution, Parameter, constraints, distribution, log


@distribution
class Rayleigh(Distribution):
    """A lifetime whose hazard grows in proportion to time."""

    support = constraints.POSITIVE
    rate = Parameter(constraints.POSITIVE)

    def log_density(self, x):
        return log(self.rate) + log(x) - self.rate * x**2 / 2

    def moments(self):
        return (PI / (2 * self.rate)) ** 0.5, (2 - PI / 2) / self.rate

    @classmethod
    def draw(cls, rng, rate):
        return rng.rayleigh(rate**-0.5)


# %% [markdown]
# ## The model
#
# Each supplier's parts have a rate of their own, and the rates share a prior whose scale is learned.

# %%
with ppl.Model("Wear") as model:
    supplier = ppl.Plate("supplier")
    beta = ppl.Gamma("beta", 1.0, rate=0.1)
    with supplier:
        rate = ppl.Gamma("lambda", 3.0, rate=beta)
    with ppl.Plate("part"):
        Rayleigh("life", rate[ppl.Index("supplier", supplier)], observed=True)

model.diagram(distributions=True)

# %% [markdown]
# ## Its derivation
#
# The new density is linear in λ and log λ, which are the statistics of a Gamma. So q(λ) is a Gamma, whose shape counts
# a supplier's parts and whose rate sums half their squared lives.

# %%
model.derive()

# %% [markdown]
# ## Check it on data that it made
#
# `simulate` draws from the model. A fit to that draw should find the rates again, and it does.

# %%
suppliers = np.repeat(list("ABCDEFGH"), 40)
truth = model.simulate({"supplier": suppliers}, seed=0)
fit = model.fit({"supplier": suppliers, "life": truth["life"]})
low, high = fit["lambda"].interval(0.95)

plt.figure(figsize=(7, 3), layout="constrained")
plt.vlines(fit.coords["supplier"], low, high, label="95% interval")
plt.plot(fit.coords["supplier"], truth["lambda"], "x", color="C1", label="simulated")
plt.xlabel("supplier")
plt.ylabel("λ")
plt.legend()
plt.show()

# %% [markdown]
# Prediction needs nothing more. A supplier that we have never used gets its rate from the learned prior.

# %%
fit.predict("life", {"supplier": ["A", "new"]}).to_frame().round(2)

# %% [markdown]
# ## When a model is not conjugate
#
# Suppose that heat and damp each add to a part's squared scale. No rule takes that sum apart, so there are no
# mean-field updates. Asking for them with `refine=False` names the term at fault.

# %%
with ppl.Model("Two causes") as causes:
    heat, damp = ppl.Gamma("heat", 4.0, rate=4.0), ppl.Gamma("damp", 4.0, rate=4.0)
    with ppl.Plate("part"):
        Rayleigh("life", 1 / (heat + damp * ppl.Data("outdoors")), observed=True)

try:
    causes.derive(refine=False)
except ppl.NotConjugateError as error:
    print(error)

# %% [markdown]
# With so few unknowns the default fit needs no conjugacy: it holds them on weighted points. These lives are simulated
# with heat at 0.5 and damp at 1.5.

# %%
outdoors = np.arange(400) % 2
lives = np.random.default_rng(0).rayleigh(np.sqrt(0.5 + 1.5 * outdoors))
refined = causes.fit({"outdoors": outdoors, "life": lives})
refined.summary()
