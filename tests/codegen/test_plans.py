"""The generated code depends on the model alone, and its work grows no faster than the data."""

import os
import subprocess
import sys
from collections import Counter
from hashlib import sha256

import numpy as np
import pytest
from helpers.examples import EXAMPLES, mixture, ratings, topics
from helpers.random_models import random_model

import ppl
from ppl.inference.run import running

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning")


def digests():
    subjects = [example() for example in EXAMPLES] + [random_model(seed, 4) for seed in range(6)]
    sources = (subject.declare(ppl).derive(subject.data, **subject.options).source() for subject in subjects)
    return [sha256(source.encode()).hexdigest() for source in sources]


def test_the_source_is_the_same_in_another_process_with_other_hashes():
    environment = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    script = "from codegen.test_plans import digests; print(*digests())"
    printed = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, check=True, text=True
    )
    assert printed.stdout.split() == digests()


def respelled_mixture():
    with ppl.Model() as model:
        cluster, axis = ppl.Plate("cluster", 3), ppl.Plate("axis")
        with cluster:
            sharpness = ppl.Wishart("sharpness", 1 + axis.size, scale=1.0, over=axis)
            centre = ppl.MvNormal("centre", 0.0, precision=sharpness / 100)
        shares = ppl.Dirichlet("shares", 1.0, over=cluster)
        with ppl.Plate("row"):
            label = ppl.Categorical("a", shares, over=cluster)
            own = ppl.Deterministic("own", centre[label])
            ppl.MvNormal("x", own, precision=sharpness[label], over=axis, observed=True)
    return model


def respelled_topics():
    with ppl.Model() as model:
        text, term, theme = ppl.Plate("text"), ppl.Plate("a term"), ppl.Plate("z theme", 2)
        with text:
            shares = ppl.Dirichlet("a", 1 / theme.size, over=theme)
        with theme:
            terms = ppl.Dirichlet("z", 0.5, over=term)
        with ppl.Plate("place", within=text):
            ppl.Categorical("w", terms[ppl.Categorical("m", shares, over=theme)], over=term, observed=True)
    return model


def respelled_ratings():
    with ppl.Model() as model:
        k, film, person = ppl.Plate("k", 2), ppl.Plate("film"), ppl.Plate("person")
        noise, level, sides = ppl.Gamma("a", 1.0, rate=1.0), ppl.Normal("z", 0.0, variance=1e6), []
        for plate, name in ((film, "y"), (person, "x")):
            with k:
                relevance, mean = ppl.Gamma(name + "1", 1.0, rate=1.0), ppl.Normal(name + "2", 0.0, precision=1.0)
            with plate, k:
                sides.append(ppl.Normal(name, mean, variance=1 / relevance))
            spread = ppl.Gamma(name + "3", 1.0, rate=1.0)
            with plate:
                sides.append(ppl.Normal(name + "4", 0.0, sd=spread**-0.5))
        v, b, u, a = sides
        with ppl.Plate("row"):
            j, i = ppl.Index("item", film), ppl.Index("user", person)
            mean = ppl.sum(v[j] * u[i], over=k) + b[j] + (a[i] + level)
            ppl.Normal("rating", mean, sd=1 / ppl.sqrt(noise), observed=True)
    return model


def problem_of(model, data):
    return model.fit(data, max_sweeps=1, tol=0).solution.problem


def outline(problem):
    """The plan without its names."""

    def described(blocks):
        return Counter((block.family, len(block.variables), block.shape(problem.data)) for block in blocks)

    plan = problem.plan
    steps = [(described(step.local), described(step.shared), step.alternates, step.scores) for step in plan.steps]
    return steps, described(plan.blocks[name] for name in plan.transient), len(plan.factored)


def numbers_made(model, data):
    """In one sweep: the entries of each new array that a function of the library holds or returns."""
    fit, arrays = model.fit(data, max_sweeps=1, tol=0), {}

    def watch(frame, event, result):
        if event == "return":
            values = (value for value in (result, *frame.f_locals.values()) if isinstance(value, np.ndarray))
            owners = (value.base if isinstance(value.base, np.ndarray) else value for value in values)
            arrays.update((id(array), array) for array in owners)

    with running(fit.solution.problem, threads=1):
        sys.setprofile(watch)
        try:
            fit.solution.problem.sweep(fit.solution.factors, local_steps=3)
        finally:
            sys.setprofile(None)
    return sum(array.size for array in arrays.values())


LARGE = {mixture: (20_000,), topics: (400, 1000, 30_000), ratings: (500, 300, 20_000)}


@pytest.mark.parametrize(
    ("example", "respelled"), [(mixture, respelled_mixture), (topics, respelled_topics), (ratings, respelled_ratings)]
)
def test_another_spelling_has_the_same_plan_work_and_optimum(example, respelled):
    small, large, models = example().data, example(*LARGE[example]).data, (example().declare(ppl), respelled())
    original, other = (model.fit(small, tol=1e-9, refine=False).elbo for model in models)
    assert other == pytest.approx(original, abs=1e-6)
    original, other = (outline(problem_of(model, large)) for model in models)
    assert other == original
    original, other = (numbers_made(model, large) for model in models)
    assert other == pytest.approx(original, rel=0.15)


@pytest.mark.parametrize("example", EXAMPLES)
def test_work_grows_with_the_stored_data_and_not_with_the_cells_of_a_matrix(example):
    """Three times the rows, the columns and the data make nine times the cells."""
    subjects = (example(*(times * size for size in LARGE[example])) for times in (1, 3))
    before, after = (numbers_made(subject.declare(ppl), subject.data) for subject in subjects)
    assert 2.5 < after / before < 3.5


def test_work_grows_with_the_components_and_not_with_their_square():
    subjects = (mixture(20_000, components) for components in (10, 30))
    before, after = (numbers_made(subject.declare(ppl), subject.data) for subject in subjects)
    assert 1.5 < after / before < 3.5


def test_larger_counts_cost_nothing():
    subject = topics(*LARGE[topics])
    model, counts = subject.declare(ppl), subject.data["w"]
    assert numbers_made(model, {"w": 1000 * counts}) == pytest.approx(numbers_made(model, {"w": counts}), rel=0.01)


@pytest.mark.parametrize("inputs", [20, 150, 400, 1000])
def test_a_gram_matrix_of_the_data_is_taken_once_however_wide(inputs):
    with ppl.Model() as model:
        d, tau = ppl.Plate("d"), ppl.Gamma("tau", 1.0, rate=1.0)
        with d:
            w = ppl.Normal("w", 0.0, precision=ppl.Gamma("alpha", 1.0, rate=1.0))
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    source = model.derive({"x": np.ones((3000, inputs)), "y": np.ones(3000)}).source()
    once, each_sweep = source.split("\ndef update", 1)
    assert "'nd,nD->dD'" in once
    assert "'nd,nD->dD'" not in each_sweep
