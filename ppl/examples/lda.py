"""Latent Dirichlet allocation (Blei, Ng and Jordan, 2003)."""

import ppl
from ppl.examples import datasets


def model(topics: int = 20, alpha: float = 0.1, eta: float = 0.01) -> ppl.Model:
    """Each document mixes a few topics, and each topic is a distribution over words.

    Fit it to `{"w": counts}`, with a sparse document by word matrix, or with a list of words for each document.

    Args:
        topics: The number of topics.
        alpha: The concentration of a document's topics. Smaller means fewer topics in each.
        eta: The concentration of a topic's words.
    """
    with ppl.Model("Latent Dirichlet allocation") as lda:
        topic, word, doc = ppl.Plate("topic", topics), ppl.Plate("word"), ppl.Plate("doc")
        token = ppl.Plate("token", within=doc)
        with topic:
            beta = ppl.Dirichlet("beta", eta, over=word)
        with doc:
            theta = ppl.Dirichlet("theta", alpha, over=topic)
            with token:
                z = ppl.Categorical("z", theta)
                ppl.Categorical("w", beta[z], observed=True)
    return lda


def demo() -> None:
    """Print the topics of State of the Union messages."""
    counts, words = datasets.speeches()
    print(f"Topics of {counts.shape[0]:,} passages ({counts.sum():,} words) of State of the Union messages since 1945")
    print("Texts: The American Presidency Project (Peters and Woolley)\n")

    fit = model(topics=12).fit({"w": counts})

    topics, shares = fit["beta"].mean, fit["theta"].mean.mean(axis=0)
    for topic in (-shares).argsort():
        print(f"{shares[topic]:5.0%} ", *(words[word] for word in (-topics[topic]).argsort()[:9]))
    print(f"\nBound {fit.elbo:,.1f} after {fit.sweeps} sweeps")
