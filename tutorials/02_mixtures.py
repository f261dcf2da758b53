# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Mixtures that choose their size
#
# Give a variational mixture more components than it needs, and it empties the spare ones. Whether it does depends on
# one number in the prior, and the change is sudden.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np

import ppl

rng = np.random.default_rng(0)
centres = np.array([[-4, 0], [3, 3], [3, -3]])
x = rng.normal(centres[rng.integers(3, size=900)])


def mixture(concentration):
    with ppl.Model("Mixture") as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 8)
        pi = ppl.Dirichlet("pi", concentration, over=k)
        with k:
            mu = ppl.MvNormal("mu", 0.0, precision=0.04, over=d)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=1.0, observed=True)
    return model


mixture(0.1).diagram()

# %% [markdown]
# ## Eight components, three clusters
#
# Three components take all the weight.

# %%
sparse = mixture(0.1).fit({"x": x})
sparse.plot("pi")

# %% [markdown]
# With a large concentration, all eight stay in use, and several share each cluster. The area of a circle is its
# component's weight. Components that share a cluster end as copies of one another, and `fit` warns of that. Here it is
# what we are after.

# %%
warnings.filterwarnings("ignore", ".*copies of one another")
dense = mixture(5.0).fit({"x": x})

_, panels = plt.subplots(1, 2, figsize=(7, 3.3), sharex=True, sharey=True, layout="constrained")
for panel, fit, title in zip(panels, [sparse, dense], ["concentration 0.1", "concentration 5"], strict=True):
    panel.scatter(*x.T, s=3, color="lightgrey")
    panel.scatter(*fit["mu"].mean.T, s=1500 * fit["pi"].mean, facecolor="none", edgecolor="C0")
    panel.set_title(title)
plt.show()

# %% [markdown]
# ## The phase transition
#
# Let the concentration be φ, and let a component have M parameters. With n rows, a spare component costs the bound
# about φ log n if it is empty. If it shares a cluster it costs (M + 1)/2 log n, half a log n for each parameter and for
# its weight. The fit takes the cheaper, so for large n the two phases meet at φ = (M + 1)/2. Here that is 1.5.
#
# That leaves out every term that does not grow with n. On 900 rows, the change comes a little above 1.5.

# %%
concentrations = [0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0]
members = [mixture(phi).fit({"x": x})["z"].mean.sum(axis=0) for phi in concentrations]
in_use = [int(np.sum(rows > 10)) for rows in members]

plt.figure(figsize=(7, 3), layout="constrained")
plt.plot(concentrations, in_use, "o-")
plt.axvline(1.5, color="grey", linestyle=":")
plt.xlabel("concentration φ")
plt.ylabel("components with over 10 rows")
plt.show()

# %% [markdown]
# So to let the data choose the size, keep the concentration well under (M + 1)/2. `ppl.examples.gmm` does that, and
# learns each component's covariance too.
