"""The models of `references.py`. Variables carry the names of their data set's columns."""

import numpy as np

import ppl


def random_slopes() -> ppl.Model:
    with ppl.Model() as model:
        subject, term = ppl.Plate("subject"), ppl.Plate("term", ["Intercept", "Days"])
        beta, cov, sigma = ppl.Param("beta", over=term), ppl.Param("Sigma", over=(term, term)), ppl.Param("sigma")
        with subject:
            b = ppl.MvNormal("b", 0.0, covariance=cov)
        with ppl.Plate("n"):
            line = beta + b[ppl.Index("Subject", subject)]
            ppl.Normal("Reaction", line["Intercept"] + line["Days"] * ppl.Data("Days"), sd=sigma, observed=True)
    return model


def latent_classes(classes: int) -> ppl.Model:
    with ppl.Model() as model:
        k, rater = ppl.Plate("k", classes), ppl.Plate("rater")
        pi = ppl.Param("pi", over=k)
        with k, rater:
            p = ppl.Param("p")
        with ppl.Plate("slide"):
            z = ppl.Categorical("z", pi)
            with rater:
                ppl.Bernoulli("x", p[z], observed=True)
    return model


def poisson_hmm(states: int) -> ppl.Model:
    with ppl.Model() as model:
        k = ppl.Plate("k", states)
        start = ppl.Param("start", over=k)
        with k:
            moves, rate = ppl.Param("A", over=k), ppl.Param("rate")
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda previous: ppl.Categorical.dist(moves[previous]))
            ppl.Poisson("count", rate[z], observed=True)
    return model


def local_level() -> ppl.Model:
    with ppl.Model() as model:
        q, r = ppl.Param("q"), ppl.Param("r")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda previous: ppl.Normal.dist(previous, variance=q))
            ppl.Normal("volume", level, variance=r, observed=True)
    return model


def two_gaussians() -> ppl.Model:
    with ppl.Model() as model:
        d, k = ppl.Plate("d"), ppl.Plate("k", 2)
        pi = ppl.Param("pi", over=k)
        with k:
            mu, cov = ppl.Param("mu", over=d), ppl.Param("Sigma", over=(d, d))
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], covariance=cov[z], observed=True)
    return model


def gamma_poisson() -> ppl.Model:
    with ppl.Model() as model:
        a, b = ppl.Param("a"), ppl.Param("b")
        with ppl.Plate("pump"):
            ppl.Poisson("x", ppl.Gamma("theta", a, rate=b) * ppl.Data("t"), observed=True)
    return model


def directions() -> ppl.Model:
    with ppl.Model() as model:
        mean, concentration = ppl.Param("mean"), ppl.Param("concentration")
        with ppl.Plate("n"):
            ppl.VonMises("radians", mean, concentration=concentration, observed=True)
    return model


def _linear(prior, likelihood, has_inputs: bool = True) -> ppl.Model:
    """`likelihood` declares what it needs, and gives a function of the predictor."""
    with ppl.Model() as model:
        d, b, observe = ppl.Plate("d"), prior("b"), likelihood()
        with d:
            w = prior("w") if has_inputs else None
        with ppl.Plate("n"):
            observe(b + ppl.Data("x", over=d) @ w if has_inputs else b)
    return model


def least_squares(has_inputs: bool) -> ppl.Model:
    def noise():
        tau = ppl.Jeffreys("tau")
        return lambda mean: ppl.Normal("y", mean, precision=tau, observed=True)

    return _linear(ppl.Flat, noise, has_inputs)


def robust() -> ppl.Model:
    def noise():
        tau = ppl.Jeffreys("tau")
        return lambda mean: ppl.StudentT("y", 4.0, mean, precision=tau, observed=True)

    return _linear(ppl.Flat, noise)


def logistic() -> ppl.Model:
    def link(predictor):
        return ppl.Bernoulli("y", logits=predictor, observed=True)

    return _linear(lambda name: ppl.Normal(name, 0.0, sd=10.0), lambda: link)


def rasch() -> ppl.Model:
    with ppl.Model() as model:
        person, item, sd = ppl.Plate("person"), ppl.Plate("item"), ppl.Param("sd")
        with person:
            ability = ppl.Normal("ability", 0.0, sd=sd)
        with item:
            difficulty = ppl.Param("difficulty")
        with person, item:
            ppl.Bernoulli("right", logits=ability - difficulty, observed=True)
    return model


def eight_schools() -> ppl.Model:
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=5.0), ppl.HalfCauchy("tau", scale=5.0)
        with ppl.Plate("school"):
            ppl.Normal("y", ppl.Normal("theta", mu, sd=tau), sd=ppl.Data("sigma"), observed=True)
    return model


def radon() -> ppl.Model:
    with ppl.Model() as model:
        a, b = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 0.0, sd=10.0)
        s_u, s_y = ppl.HalfCauchy("s_u", scale=5.0), ppl.HalfCauchy("s_y", scale=5.0)
        with ppl.Plate("county") as county:
            u = ppl.Normal("u", 0.0, sd=s_u)
        with ppl.Plate("home"):
            mean = a + u[ppl.Index("county", county)] + b * ppl.Data("basement")
            ppl.Normal("log.radon", mean, sd=s_y, observed=True)
    return model


def dawid_skene() -> ppl.Model:
    with ppl.Model() as model:
        question, worker, k = ppl.Plate("question"), ppl.Plate("worker"), ppl.Plate("k", 4)
        said = ppl.Plate("said", like=k)
        pi, prior = ppl.Dirichlet("pi", 1.0, over=k), ppl.Data("prior", 1 + 3 * np.eye(4), over=(k, said))
        with worker, k:
            confusion = ppl.Dirichlet("confusion", prior, over=said)
        with question:
            z = ppl.Categorical("z", pi)
        with ppl.Plate("row"):
            i, j = ppl.Index("question", question), ppl.Index("worker", worker)
            ppl.Categorical("answer", confusion[j, z[i]], observed=True)
    return model
