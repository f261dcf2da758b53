"""Six analyses of public data sets that statsmodels ships, each written once for ppl and once for NumPyro.

Each function declares the ppl model, and returns its data, the quantities to read, and the same model for NumPyro.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from statsmodels import datasets

import ppl
from ppl import Data, Index, Normal, Plate


def _standard(column):
    return np.asarray((column - column.mean()) / column.std(), float)


def _design(*columns):
    return np.column_stack([np.ones(len(columns[0])), *map(_standard, columns)])


def _coefficients(name, plate, sd):
    with plate:
        return Normal(name, 0.0, sd=sd)


def _normals(name, shape, sd):
    return numpyro.sample(name, dist.Normal(jnp.zeros(shape), sd))


def heavy_tails_and_changing_spread():
    """Engel's household budgets: Student-t errors of unknown degrees of freedom, with a log scale that is linear."""
    table = datasets.engel.load_pandas().data
    x, y = _design(table["income"]), _standard(table["foodexp"])
    term, df = Plate("term"), ppl.Gamma("df", 2.0, rate=0.1)
    b, c = (_coefficients(name, term, 2.0) for name in "bc")
    with Plate("household"):
        row = Data("x", over=term)
        ppl.StudentT("y", df, row @ b, sd=ppl.exp(row @ c), observed=True)

    def twin():
        df, b, c = numpyro.sample("df", dist.Gamma(2.0, 0.1)), _normals("b", 2, 2.0), _normals("c", 2, 2.0)
        numpyro.sample("y", dist.StudentT(df, x @ b, jnp.exp(x @ c)), obs=y)

    return {"x": x, "y": y}, {"b": b, "c": c, "df": df}, twin


def correlated_slopes():
    """Grunfeld's investment by 11 firms, with an intercept and a slope for each that are correlated."""
    table = datasets.grunfeld.load_pandas().data
    x, y = _design(np.log(table["value"])), np.log(table["invest"]).to_numpy()
    codes = np.unique(table["firm"], return_inverse=True)[1]
    term, firm, noise = Plate("term", 2), Plate("firm"), ppl.HalfNormal("noise", scale=1.0)
    mu, correlation = _coefficients("mu", term, 5.0), ppl.LKJ("correlation", 2.0, over=term)
    with term:
        tau = ppl.HalfNormal("tau", scale=1.0)
    with firm:
        b = ppl.MvNormal("b", mu, sd=tau, correlation=correlation, over=term)
    with Plate("year"):
        Normal("y", Data("x", over=term) @ b[Index("firm", firm)], sd=noise, observed=True)

    def twin():
        mu, tau = _normals("mu", 2, 5.0), numpyro.sample("tau", dist.HalfNormal(jnp.ones(2)))
        root = tau[:, None] * numpyro.sample("root", dist.LKJCholesky(2, 2.0))
        b = numpyro.deterministic("b", mu + _normals("z", (11, 2), 1.0) @ root.T)
        noise = numpyro.sample("noise", dist.HalfNormal(1.0))
        numpyro.sample("y", dist.Normal((x * b[codes]).sum(1), noise), obs=y)

    return {"x": x, "y": y, "firm": codes}, {"mu": mu, "tau": tau, "b": b, "noise": noise}, twin


def seven_choices():
    """Party identification in the 1996 American National Election Study, by a softmax with 28 coefficients."""
    table = datasets.anes96.load_pandas().data
    x, y = _design(table["selfLR"], table["age"], table["educ"]), table["PID"].to_numpy(int)
    term, party = Plate("term"), Plate("party", 7)
    with party:
        b = _coefficients("b", term, 2.0)
    with Plate("voter"):
        ppl.Categorical("y", logits=Data("x", over=term) @ b, over=party, observed=True)

    def twin():
        b = _normals("b", (7, 4), 2.0)
        numpyro.deterministic("contrast", b[6] - b[0])
        numpyro.sample("y", dist.Categorical(logits=x @ b.T), obs=y)

    return {"x": x, "y": y}, {"b": b, "contrast": b[6] - b[0]}, twin


def excess_zeros():
    """Visits to a doctor by every 20th person in the RAND health insurance experiment, as a zero-inflated Poisson."""
    table = datasets.randhie.load_pandas().data[::20]
    x, y = _design(table["lncoins"], table["disea"], table["physlm"]), table["mdvis"].to_numpy(int)
    term = Plate("term")
    a, b = (_coefficients(name, term, 2.0) for name in "ab")
    with Plate("person"):
        row = Data("x", over=term)
        ppl.Poisson("y", ppl.Bernoulli("goes", logits=row @ a) * ppl.exp(row @ b), observed=True)

    def twin():
        a, b = (_normals(name, 4, 2.0) for name in "ab")
        numpyro.sample("y", dist.ZeroInflatedPoisson(jax.nn.sigmoid(-x @ a), jnp.exp(x @ b)), obs=y)

    return {"x": x, "y": y}, {"a": a, "b": b}, twin


def switching_regression():
    """US quarterly growth on its own lag, with a calm and a turbulent regime that follow a Markov chain."""
    growth = 100 * np.diff(np.log(datasets.macrodata.load_pandas().data["realgdp"].to_numpy()))
    x, y, rates = _design(growth[:-1]), growth[1:], np.array([0.6, 3.0])
    term, regime = Plate("term"), Plate("regime", 2)
    with regime:
        moves, b = ppl.Dirichlet("moves", 1.0, over=regime), _coefficients("b", term, 1.0)
        tau = ppl.Gamma("tau", 3.0, rate=Data("rate", rates))
    with Plate("quarter"):
        z = ppl.Chain("z", ppl.Categorical.dist([0.5, 0.5], over=regime), lambda z: ppl.Categorical.dist(moves[z]))
        Normal("y", Data("x", over=term) @ b[z], precision=tau[z], observed=True)

    def twin():
        moves, b = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2)))), _normals("b", (2, 2), 1.0)
        densities = jnp.exp(
            dist.Normal(x @ b.T, numpyro.sample("tau", dist.Gamma(3.0, rates)) ** -0.5).log_prob(y[:, None])
        )

        def forward(before, density):
            joint = before * density
            return joint / joint.sum() @ moves, jnp.log(joint.sum())

        numpyro.factor("y", jax.lax.scan(forward, jnp.full(2, 0.5), densities)[1].sum())

    return {"x": x, "y": y}, {"moves": moves, "b": b, "tau": tau}, twin


def ordered_ratings():
    """How every fifth woman in Fair's survey rates her marriage, with crossed effects of the spouses' occupations."""
    table = datasets.fair.load_pandas().data[::5]
    x, y = _design(table["yrs_married"], table["religious"])[:, 1:], table["rate_marriage"].to_numpy(int) - 1
    codes = {"own": table["occupation"].to_numpy(int) - 1, "his": table["occupation_husb"].to_numpy(int) - 1}
    term, plates = Plate("term"), {name: Plate(f"{name} work", 6) for name in codes}
    read = {"b": _coefficients("b", term, 2.0)}
    read["cuts"] = ppl.Ordered("cuts", Normal.dist(0.0, sd=3.0), over=Plate("cut", 4))
    for name, plate in plates.items():
        read[f"sd_{name}"] = ppl.HalfNormal(f"sd_{name}", scale=0.5)
        read[f"u_{name}"] = _coefficients(f"u_{name}", plate, read[f"sd_{name}"])
    rating = Plate("rating", 5)
    with Plate("woman"):
        effects = (read[f"u_{name}"][Index(name, plate)] for name, plate in plates.items())
        ppl.Ordinal(
            "y", read["cuts"], logits=sum(effects, Data("x", over=term) @ read["b"]), over=rating, observed=True
        )

    def twin():
        cuts = numpyro.sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (4,)))
        numpyro.factor("prior", dist.Normal(0.0, 3.0).log_prob(cuts).sum())
        logits = x @ _normals("b", 2, 2.0)
        for name, code in codes.items():
            sd = numpyro.sample(f"sd_{name}", dist.HalfNormal(0.5))
            logits += numpyro.deterministic(f"u_{name}", sd * _normals(f"z_{name}", 6, 1.0))[code]
        numpyro.sample("y", dist.OrderedLogistic(logits, cuts), obs=y)

    return {"x": x, "y": y, **codes}, read, twin


ANALYSES = (
    heavy_tails_and_changing_spread,
    correlated_slopes,
    seven_choices,
    excess_zeros,
    switching_regression,
    ordered_ratings,
)
