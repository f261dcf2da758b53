"""A hidden Markov model of counts: a discrete chain, solved by forward-backward."""

import numpy as np

import ppl

RATES = np.array([2.0, 9.0, 20.0])
STATES = np.repeat([0, 2, 1, 0, 1, 2, 0, 1], 40)


def model(states: int = len(RATES)) -> ppl.Model:
    """Row k of `A` holds the probabilities of the state that follows state k."""
    with ppl.Model("Hidden Markov model") as hmm:
        k = ppl.Plate("k", states)
        start = ppl.Dirichlet("start", 1.0, over=k)
        with k:
            moves, rate = ppl.Dirichlet("A", 1.0, over=k), ppl.Gamma("rate", 1.0, rate=0.1)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda before: ppl.Categorical.dist(moves[before]))
            ppl.Poisson("count", rate[z], observed=True)
    return hmm


def data() -> dict[str, np.ndarray]:
    return {"count": np.random.default_rng(0).poisson(RATES[STATES])}


def demo() -> ppl.Fit:
    """Find the rates, and the most probable sequence of states."""
    fit = model().fit(data())
    print(f"The rates are {np.sort(fit['rate'].mean).round(1)}, simulated as {RATES}")
    print(f"The state changes at {np.flatnonzero(np.diff(fit['z'].path)) + 1},")
    print(f"        simulated as {np.flatnonzero(np.diff(STATES)) + 1}")
    return fit
