"""What a model that is not conjugate is told, and that the advice works when it is followed."""

import re

import numpy as np
import pytest

import ppl
from ppl.blocks.grid.block import GridBlock
from ppl.blocks.kinds import KINDS
from ppl.blocks.mixture.over_grid import GridMixture
from ppl.ir.nodes import Axis, Member, Ref, log, total
from ppl.ir.text import as_text

PRIORS = {
    "Gamma": lambda d: ppl.Gamma("s", 2.0, rate=1.0),
    "InverseGamma": lambda d: ppl.InverseGamma("s", 2.0, scale=1.0),
    "Beta": lambda d: ppl.Beta("s", 2.0, 2.0),
    "Normal": lambda d: ppl.Normal("s", 1.0, sd=1.0),
    "Wishart": lambda d: ppl.Wishart("s", 3.0, scale=1.0, over=d),
    "InverseWishart": lambda d: ppl.InverseWishart("s", 3.0, scale=1.0, over=d),
}


def build(prior, family, key, argument, **others):
    with ppl.Model() as model:
        d = ppl.Plate("d", 2)
        s = PRIORS[prior](d)
        with ppl.Plate("n"):
            over = {"over": d} if family == "MvNormal" else {}
            value = eval(argument, {"s": s, "exp": ppl.exp})
            getattr(ppl, family)("y", **{key: value}, **others, **over, observed=True)
    return model


def message(model, *data):
    with pytest.raises(ppl.NotConjugateError) as raised:
        model.derive(*data, refine=False)
    return str(raised.value)


@pytest.fixture
def no_grid():
    """A grid takes most single numbers, which would leave their advice untested."""
    kinds = list(KINDS)
    KINDS[:] = [kind for kind in kinds if kind not in (GridBlock, GridMixture)]
    yield
    KINDS[:] = kinds


def test_it_names_the_variable_the_factor_the_term_and_a_change():
    assert message(build("Wishart", "MvNormal", "covariance", "s", mean=0.0)) == (
        "'s' is not conjugate. The density of 'y', `MvNormal(0, covariance=s)`, has a term in `inverse(s)`, and it is "
        "not a statistic of the Wishart family. An InverseWishart prior on `s` is conjugate here. A Wishart prior on "
        "`s` is conjugate as `precision=s`. "
        '`method="gibbs"` samples the model as it is.'
    )


@pytest.mark.usefixtures("no_grid")
@pytest.mark.parametrize(
    ("prior", "family", "key", "argument", "others", "first"),
    [
        ("Gamma", "Normal", "sd", "s", {"mean": 0.0}, ("Gamma", "precision", "s")),
        ("Gamma", "Normal", "variance", "2 * s", {"mean": 0.0}, ("InverseGamma", "", "")),
        ("InverseGamma", "Poisson", "rate", "s", {}, ("Gamma", "", "")),
        ("Gamma", "Normal", "mean", "s", {"sd": 1.0}, ("Normal", "mean", "s")),
        ("Gamma", "Poisson", "rate", "exp(s)", {}, ("Gamma", "rate", "s")),
        ("Beta", "Bernoulli", "logits", "s", {}, ("Beta", "p", "s")),
        ("Wishart", "MvNormal", "covariance", "s", {"mean": 0.0}, ("InverseWishart", "", "")),
    ],
)
def test_each_piece_of_advice_works(prior, family, key, argument, others, first):
    text = message(build(prior, family, key, argument, **others))
    advice = re.findall(r"An? (\w+) prior on `s` is conjugate (?:here|as `(\w+)=(.*?)`)", text)
    assert advice[0] == first
    assert ("`point=['s']`" in text) is (family != "MvNormal")
    y = np.array([[1, 0], [0, 1], [1, 1], [1, 0]]) if family == "MvNormal" else np.array([1, 0, 1, 1])
    for new_prior, new_key, new_argument in advice:
        fit = build(new_prior, family, new_key or key, new_argument or argument, **others).fit({"y": y})
        assert fit.exact
        assert np.isfinite(fit.elbo)


def test_where_no_prior_works_it_says_so():
    def model(declare):
        with ppl.Model() as built:
            a, b = declare("a"), declare("b")
            with ppl.Plate("n"):
                ppl.Normal("y", 0.0, variance=a + b, observed=True)
        return built

    text = message(model(lambda name: ppl.Gamma(name, 1.0, rate=1.0)))
    assert "`Normal(0, variance=a + b)`" in text
    assert "No other prior, and no other way to pass it, makes it conjugate." in text
    assert "`point=['a', 'b']`" in text
    # The log density is -log v - 0.25 / v - v in the sum v.
    fit = model(lambda name: ppl.Gamma(name, 1.0, rate=1.0)).fit({"y": [0.5, -0.5]}, point=["a", "b"])
    assert fit["a"].mean + fit["b"].mean == pytest.approx((2**0.5 - 1) / 2, rel=1e-3)


def test_a_latent_count_is_told_to_be_a_category():
    with ppl.Model() as model:
        ppl.Binomial("seen", ppl.Poisson("n", 8.0), 0.5, observed=True)
    assert re.search("'n' is an unknown count.* Categorical", message(model))


@pytest.mark.usefixtures("no_grid")
def test_advice_that_would_break_another_use_is_not_given():
    with ppl.Model() as model:
        s = ppl.Gamma("s", 1.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Poisson("count", s, observed=True)
            ppl.Normal("y", 0.0, variance=s, observed=True)
    text = message(model)
    assert "`precision=s`" in text
    assert "InverseGamma" not in text


@pytest.mark.usefixtures("no_grid")
def test_a_second_fault_is_mentioned():
    with ppl.Model() as model, ppl.Plate("n"):
        for name in "ab":
            ppl.Normal(f"y_{name}", 0.0, sd=ppl.Gamma(name, 1.0, rate=1.0), observed=True)
    assert "`precision=a` (though 'b' would still need a change)." in message(model)


def test_coupled_members_are_not_called_non_conjugate():
    with ppl.Model() as model:
        node, k = ppl.Plate("node", 3), ppl.Plate("k", 2)
        table = ppl.Data("table", np.arange(32.0).reshape([2] * 5), over=(k,) * 5)
        with node:
            z = ppl.Categorical("z", 0.5, over=k)
        with ppl.Plate("team"):
            five = tuple(z[ppl.Index(name, node)] for name in "abcde")
            ppl.Normal("y", table[five], sd=1.0, observed=True)
    assert message(model).startswith("'z' is conjugate one member at a time, but this structure is not supported.")


def test_expressions_read_as_they_were_typed():
    n, d = Axis("n"), Axis("d")
    x, w, s = Ref("x", (n, d)), Ref("w", (Ref("g", (n,)), d)), Ref("a b")
    assert as_text(1 - total(x * w, [d]) / s**2) == "1 - sum(x * w[g], over=d) / 'a b'**2"
    assert as_text(-log((x + 1) ** 0.5 * Ref("b", (Member("d", "slope"),)))) == "-log((x + 1)**0.5 * b['slope'])"
