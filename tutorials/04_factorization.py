# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Factorization, iterated and analytic
#
# A noisy matrix hides a product of rank 4. Variational Bayes finds that rank with no tuning: by iteration for any
# model, and from one SVD where the matrix has no gaps.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ppl

rng = np.random.default_rng(0)
clean = (rng.normal(size=(40, 4)) * [1.5, 1.0, 0.6, 0.4]) @ rng.normal(size=(4, 60))
x = rng.normal(clean, 1.0)

# %% [markdown]
# ## By iteration
#
# We offer 10 factors. Each has a precision α of its own, which grows large unless the data needs that factor.

# %%
with ppl.Model("Factorization") as model:
    row, column, k = ppl.Plate("row"), ppl.Plate("column"), ppl.Plate("k", 10)
    tau = ppl.Gamma("tau", 1e-6, rate=1e-6)
    with k:
        alpha = ppl.Gamma("alpha", 1e-6, rate=1e-6)
    with row, k:
        u = ppl.Normal("u", 0.0, precision=alpha)
    with column, k:
        v = ppl.Normal("v", 0.0, sd=1.0)
    with row, column:
        ppl.Normal("x", u @ v, precision=tau, observed=True)

model.diagram()

# %% [markdown]
# Four columns of `u` survive.

# %%
fit = model.fit({"x": x})
fit.plot("u")

# %% [markdown]
# ## In closed form
#
# The global optimum keeps the singular vectors of the data. It sets each singular value under a threshold to 0, and
# shrinks the others. The iteration has found the same answer.

# %%
found = ppl.analytic.factorize(x)
iterated = np.linalg.svdvals(fit["u"].mean @ fit["v"].mean.T)[:10]
print(f"rank {found.rank}, noise variance {found.noise_variance:.2f}")

plt.figure(figsize=(7, 3), layout="constrained")
plt.bar(range(1, 11), np.linalg.svdvals(x)[:10], color="lightgrey", label="data")
plt.plot(range(1, 11), iterated, "o", label="iterated")
plt.plot(range(1, found.rank + 1), found.singular_values, "x", markersize=11, label="analytic")
plt.axhline(found.threshold, color="grey", linestyle=":", label="threshold")
plt.xlabel("component")
plt.ylabel("singular value")
plt.legend()
plt.show()

# %% [markdown]
# ## With gaps
#
# There is no closed form now, but the model needs no change. With 40% of the cells hidden, it fills them in more
# closely than a noisy measurement of each would, whose error is 1.

# %%
is_hidden = rng.random(x.shape) < 0.4
filled = model.fit({"x": np.where(is_hidden, np.nan, x)})["x"].mean
error = np.sqrt(np.mean((filled - clean)[is_hidden] ** 2))

plt.figure(figsize=(4, 3.6), layout="constrained")
plt.scatter(clean[is_hidden], filled[is_hidden], s=4)
plt.axline((0, 0), slope=1, color="grey", linestyle=":")
plt.xlabel("hidden value, without its noise")
plt.ylabel("filled in")
plt.title(f"root mean squared error {error:.2f}")
plt.show()
