# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Sequences
#
# A `Chain` makes each step depend on the one before. A whole sequence stays one block of q, so no dependence along it
# is cut. The same call gives hidden Markov models and state-space models.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ppl

rng = np.random.default_rng(0)
is_busy = np.repeat([0, 1, 0, 1, 0, 1], [40, 25, 50, 30, 35, 20])
calls = rng.poisson(np.where(is_busy, 7.0, 3.0))

# %% [markdown]
# ## A hidden state
#
# A help desk has quiet spells and busy ones. Row k of `A` holds the probabilities of the state that follows state k.

# %%
with ppl.Model("Calls") as hmm:
    k = ppl.Plate("k", 2)
    with k:
        moves, rate = ppl.Dirichlet("A", 1.0, over=k), ppl.Gamma("rate", 1.0, rate=0.1)
    with ppl.Plate("day"):
        z = ppl.Chain("z", ppl.Categorical.dist(0.5, over=k), lambda before: ppl.Categorical.dist(moves[before]))
        ppl.Poisson("calls", rate[z], observed=True)

hmm.diagram()

# %% [markdown]
# One day's count says little, but its neighbours say more. `.filtered` uses only the days so far, so it hesitates where
# the posterior given all the days does not. The true busy spells are shaded.

# %%
fit = hmm.fit({"calls": calls})
busy = fit["rate"].mean.argmax()
smoothed, filtered = fit["z"].mean[:, busy], fit["z"].filtered.mean[:, busy]
right = np.mean((fit["z"].path == busy) == is_busy)
print(f"The most probable path is right on {right:.0%} of the days")

_, (above, below) = plt.subplots(2, figsize=(7, 3.8), sharex=True, layout="constrained")
above.plot(calls, ".", color="black", markersize=3)
above.set_ylabel("calls")
below.fill_between(range(len(calls)), is_busy, step="mid", color="0.9")
below.plot(filtered, color="C1", linewidth=0.8, label="given the days so far")
below.plot(smoothed, color="C0", label="given all the days")
below.set(xlabel="day", ylabel="P(busy)")
below.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
plt.show()

# %% [markdown]
# ## A drifting level
#
# With normal steps, the chain is solved by a Kalman smoother. The two `Param`s are set by maximum likelihood. A missing
# value is NaN, and the band widens across the gap.

# %%
with ppl.Model("Local level") as drift:
    step, noise = ppl.Param("step"), ppl.Param("noise")
    with ppl.Plate("day"):
        level = ppl.Chain("level", ppl.Flat.dist(), lambda before: ppl.Normal.dist(before, sd=step))
        ppl.Normal("reading", level, sd=noise, observed=True)

readings = rng.normal(rng.normal(0, 0.5, 200).cumsum(), 1.0)
readings[90:120] = np.nan

smooth = drift.fit({"reading": readings})
print(f"step {smooth['step'].mean:.2f} and noise {smooth['noise'].mean:.2f}, simulated as 0.5 and 1")
figure = smooth.plot("level")
figure.axes[0].plot(readings, ".", color="black", markersize=2)
figure

# %% [markdown]
# ## A forecast
#
# The best guess for a random walk is where it stands, and the doubt grows with each step.

# %%
forecast = smooth.predict("reading", ahead=30)
smooth.plot(forecast)
