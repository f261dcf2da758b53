# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Topics
#
# Latent Dirichlet allocation explains each document as a mix of a few topics, and each topic as a distribution over
# words. We fit it to passages of State of the Union messages, from The American Presidency Project.

# %%
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse

import ppl
from ppl.examples import datasets

counts, words = datasets.speeches()
counts.shape

# %% [markdown]
# ## The model
#
# Documents differ in length, so `token` is a ragged plate `within` each one. The words are the labels of their plate.

# %%
with ppl.Model("LDA") as model:
    topic, word, doc = ppl.Plate("topic", 8), ppl.Plate("word", words), ppl.Plate("doc")
    with topic:
        beta = ppl.Dirichlet("beta", 0.01, over=word)
    with doc:
        theta = ppl.Dirichlet("theta", 0.1, over=topic)
        with ppl.Plate("token", within=doc):
            z = ppl.Categorical("z", theta)
            ppl.Categorical("w", beta[z], observed=True)

model.diagram()

# %% [markdown]
# ## The topics
#
# The order of the words plays no part, so a sparse matrix of counts serves as the data. Every tenth passage is held
# out.

# %%
is_held_out = np.arange(counts.shape[0]) % 10 == 0
fit = model.fit({"w": counts[~is_held_out]})
fit.plot("beta")

# %% [markdown]
# ## New documents
#
# `infer` finds their shares of the topics, with the topics held fixed. Lists of words serve as data too.

# %%
texts = {"health": "care insurance medicare doctors coverage", "arms": "nuclear weapons soviet forces missiles"}
shares = fit.infer({"w": [text.split() for text in texts.values()]})["theta"].mean

leading = {}
for name, row in zip(texts, shares, strict=True):
    leading[name] = [words[w] for w in np.argsort(-fit["beta"].mean[row.argmax()])[:8]]
    print(f"{name}: {row.max():.0%} topic {row.argmax()}:", *leading[name])

# %% [markdown]
# ## Scoring, and collapsing
#
# To score a fit, infer each held-out passage from half of its words, and predict the other half. Perplexity is the
# number of equally likely words that would be as hard to guess among, so lower is better.
#
# `collapse=True` integrates θ and β out before it approximates anything, and predicts better for it. Both fits beat
# the words' plain frequencies.

# %%
held_out = counts[is_held_out].toarray().astype(int)
shown = np.random.default_rng(0).binomial(held_out, 0.5)
first, second = scipy.sparse.csr_array(shown), scipy.sparse.csr_array(held_out - shown)


def perplexity(fit):
    scores = fit.infer({"w": first}).log_predictive({"w": second}, new=())
    return np.exp(-scores.sum() / second.sum())


frequencies = counts[~is_held_out].sum(axis=0) / counts[~is_held_out].sum()
perplexities = {
    "word frequencies": np.exp(-(second @ np.log(frequencies)).sum() / second.sum()),
    "mean field": perplexity(fit),
    "collapsed": perplexity(model.fit({"w": counts[~is_held_out]}, collapse=True)),
}

plt.figure(figsize=(7, 1.8), layout="constrained")
plt.bar_label(plt.barh(list(perplexities), list(perplexities.values())), fmt="%.0f", padding=3)
plt.xlabel("held-out perplexity")
plt.margins(x=0.08)
plt.show()
