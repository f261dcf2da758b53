# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Multilevel models, and when to trust an interval
#
# Variational intervals are too narrow wherever q cuts a dependence. This tutorial shows what is cut, how the default
# fit repairs it, and how to check the repair.
#
# Thirty schools have five pupils each, and half of the schools try a new course.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl

rng = np.random.default_rng(1)
schools = np.repeat(np.arange(30), 5)
table = pd.DataFrame({"school": schools, "course": schools % 2})
table["score"] = rng.normal(5 + 1.0 * table["course"] + rng.normal(0, 1, 30)[schools], 1.5)

with ppl.Model("score ~ course + (1 | school)") as model:
    school = ppl.Plate("school")
    base, effect = ppl.Normal("base", 0.0, sd=10.0), ppl.Normal("effect", 0.0, sd=10.0)
    kappa, tau = ppl.Gamma("kappa", 2.0, rate=2.0), ppl.Gamma("tau", 2.0, rate=2.0)
    with school:
        u = ppl.Normal("u", 0.0, precision=kappa)
    with ppl.Plate("pupil"):
        mean = base + effect * ppl.Data("course") + u[ppl.Index("school", school)]
        ppl.Normal("score", mean, precision=tau, observed=True)

model.diagram(blocks=True)

# %% [markdown]
# ## What was cut
#
# The colours are the blocks of q. The fixed effects and the schools' effects were joined, and each precision stands
# apart. The default fit then puts back what that cuts, and the summary's last line says how.

# %%
fit = model.fit(table)
fit.summary()

# %% [markdown]
# ## Partial pooling
#
# Each school's estimate is drawn from its own average towards that of the schools like it.

# %%
own = table.groupby("school")["score"].mean()
pooled = fit["base"].mean + fit["effect"].mean * (own.index % 2) + fit["u"].mean

plt.figure(figsize=(7, 2.4), layout="constrained")
for number, ends in enumerate(zip(own, pooled, strict=True)):
    plt.plot(ends, ["own average", "pooled"], "o-", color=f"C{number % 2}", linewidth=0.7, markersize=3)
plt.legend(["old course", "new course"])
plt.xlabel("score")
plt.show()

# %% [markdown]
# ## Four intervals
#
# Gibbs sampling draws from the true posterior, so it is the yardstick. Beside it are the default fit, which is
# refined; the blocks' own q; and the textbook mean field, in which every variable has a block of its own.

# %%
fits = {
    "Gibbs": model.fit(table, method="gibbs"),
    "default": fit,
    "blocks": model.fit(table, refine=False),
    "all apart": model.fit(table, blocks=[["base"], ["effect"], ["u"]]),
}

_, panels = plt.subplots(1, 2, figsize=(7, 2.2), sharey=True, layout="constrained")
for panel, name in zip(panels, ["effect", "kappa"], strict=True):
    for method, each in fits.items():
        panel.plot(each[name].interval(0.95), [method, method], color="C0")
        panel.plot(each[name].mean, method, "o", color="C0")
    panel.set_title(f"{name}: mean and 95% interval")
plt.show()

spreads = pd.DataFrame({name: {method: each[name].sd for method, each in fits.items()} for name in ["effect", "kappa"]})
spreads.round(2)

# %% [markdown]
# - With all apart, the effect's interval is under half as wide as it should be. The blocks get it nearly right, because
#   the effect shares a block with what it depends on most.
# - The blocks' interval for κ is too narrow, because κ was cut from the schools' effects. The default puts the scales
#   on weighted points and solves the effects at each, which restores the width.
#
# `fit[name].accuracy` says which of these a variable got. Where it is "mean field" and a decision hangs on the
# interval, compare with `method="gibbs"`.
