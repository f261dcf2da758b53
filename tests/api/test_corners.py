"""The general checks on small programs whose shapes are too rare for a quick run of random ones to reach."""

import numpy as np
import pytest
from helpers.properties import CHECKS, Trial
from helpers.random_data import Subject
from helpers.twin import World

PARENTS = np.array([1, 0, 1, 2, 0])
SIZES = {"g": 3, "t": 5, "n": 4, "k": 2, "d": 3}
CORNERS = []


def corner(**arrays):
    """The decorated function takes a reading of the language, and then the plates. t is ragged within g."""

    def register(program):
        def declare(ppl):
            with ppl.Model() as model:
                plates = {name: ppl.Plate(name, size) for name, size in SIZES.items() if name != "t"}
                program(ppl, t=ppl.Plate("t", within=plates["g"]), **plates)
            return model

        world = World(SIZES, {name: np.array(array, float) for name, array in arrays.items()}, {"t": PARENTS})
        data = arrays | ({"g": PARENTS} if "t" in program.__code__.co_varnames else {})
        CORNERS.append(pytest.param(Subject(program.__name__, declare, world, data), id=program.__name__))

    return register


def positive(*shape):
    return np.random.default_rng(0).uniform(0.5, 2, shape)


@corner(i=[0, 1, 1, 0], y=positive(4, 5))
def rows_of_two_plates_are_sent_to_one_table(ppl, g, t, n, k, **_):
    with k, g:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
    with n:
        i = ppl.Index("i", k)
        with t:
            ppl.Gamma("y", 3.0, rate=rate[i], observed=True)


@corner(x=positive(5), y=positive(3))
def a_gate_on_a_ragged_sum(ppl, g, t, **_):
    with t:
        product = ppl.Data("x") * ppl.Normal("w", 1.0, sd=1.0)
    with g:
        ppl.Normal("y", ppl.Bernoulli("s", 0.3) * ppl.sum(product, over=t), sd=1.0, observed=True)


@corner(x=positive(5), y=positive(3))
def a_ragged_sum_of_products_in_a_prior(ppl, g, t, **_):
    with t:
        product = ppl.Normal("u", ppl.Data("x"), sd=1.0) * ppl.Normal("v", 1.0, sd=1.0)
    with g:
        rate = ppl.Gamma("tau", 2.0, rate=1.0)
        ppl.Normal("y", ppl.sum(product, over=t), precision=rate, observed=True)


@corner(y=1.5)
def a_selector_has_a_copy_of_what_it_picks_from_for_each_state(ppl, d, **_):
    with d:
        rate = ppl.Gamma("rate", 2.0, rate=ppl.Gamma("scale", 2.0, rate=1.0))
    ppl.Gamma("y", 2.0, rate=rate[ppl.Categorical("z", ppl.Dirichlet("p", 2.0, over=d))], observed=True)


@corner(c=[1, 2], y=positive(4, 3))
def two_selectors_on_crossed_plates_share_a_neighbour(ppl, n, d, k, **_):
    c = ppl.Data("c", over=k)
    with d:
        tau = ppl.Gamma("tau", 2.0, rate=c[ppl.Categorical("b", 0.5, over=k)] * ppl.Gamma("more", 2.0, rate=1.0))
    with n, d:
        ppl.Normal("y", c[ppl.Categorical("a", 0.5, over=k)], precision=tau, observed=True)


@corner(y=[1.0, np.nan, 2.0, 0.5])
def a_vector_lies_along_rows_of_which_one_is_idle(ppl, n, **_):
    w = ppl.MvNormal("w", -0.5, precision=2.0, over=n)
    with n:
        ppl.Normal("y", w * ppl.Normal("v", 1.0, sd=1.0), sd=1.0, observed=True)


@corner(neighbour=[1, 0, 2, 0], y=positive(4))
def an_index_leads_back_into_its_own_plate(ppl, n, **_):
    with n:
        s = ppl.Bernoulli("s", 0.4)
        ppl.Normal("y", s * s[ppl.Index("neighbour", n)], sd=1.0, observed=True)


@corner(c=[1, 2], i=0, j=1, y=1.5)
def a_prior_is_gated_by_a_selector_that_is_solved_later(ppl, k, d, **_):
    c, i, j = ppl.Data("c", over=k), ppl.Index("i", d), ppl.Index("j", d)
    with d:
        s = ppl.Bernoulli("s", 0.5)
    with k:
        x = ppl.Normal("x", c[s[i]], precision=c[s[j]])
    ppl.Normal("y", x[ppl.Categorical("a", 0.5, over=k)], sd=1.0, observed=True)


@corner(i=[0, 1, 1, 0], y=[1, 0, np.nan, 1])
def a_bernoulli_selects_a_beta_through_an_index(ppl, n, k, d, **_):
    with k:
        p = ppl.Beta("p", 1.5, 2.0)
    with d:
        s = ppl.Bernoulli("s", 0.3)
    with n:
        ppl.Bernoulli("y", p[s[ppl.Index("i", d)]], observed=True)


@corner(c=positive(2, 5), y=positive(3))
def a_parents_selector_lies_inside_a_ragged_sum(ppl, g, t, k, **_):
    with k, t:
        u = ppl.Normal("u", ppl.Data("c"), sd=1.0)
    with t:
        v = ppl.Normal("v", 1.0, sd=1.0)
    tau = ppl.Gamma("tau", 2.0, rate=1.0)
    with g:
        z, s = ppl.Categorical("z", 0.5, over=k), ppl.Bernoulli("s", 0.3)
        ppl.Normal("y", ppl.sum(u[z] * v, over=t), precision=ppl.where(s, tau, 1.5), observed=True)


@corner(c=[1, 2], i=[0, 2, 1, 0], y=positive(4))
def a_gated_gaussian_does_not_start_with_the_plates_it_repeats_along(ppl, n, k, d, **_):
    precision = ppl.Data("c", over=k)[ppl.Categorical("z", 0.5, over=k)]
    with d, n:
        u = ppl.Normal("u", 0.0, sd=1.0)
    with n:
        v = ppl.Normal("v", 0.0, precision=precision)
        ppl.Normal("y", u[ppl.Index("i", d)] - v, precision=precision, observed=True)


@corner(i=[0, 3], y=positive(4))
def a_bernoulli_selects_along_a_plate_that_a_tile_would_own(ppl, n, k, **_):
    with n:
        s = ppl.Bernoulli("s", 0.4)
    with k:
        u = ppl.Normal("u", 0.0, precision=ppl.where(s[ppl.Index("i", n)], 1.5, 3.0))
    with n:
        ppl.Normal("y", (1 - s) * u[ppl.Bernoulli("b", 0.3)], sd=1.0, observed=True)


@pytest.mark.parametrize("subject", CORNERS)
def test_corner(subject):
    trial = Trial(subject)
    for check in CHECKS:
        check(trial)
