"""Each rule of the planner leaves the numbers as the plain interpreter has them, and is taken where it should be."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import rule_cases as cases
from helpers.properties import Trial, code_matches_interpreter
from numpy.testing import assert_allclose

from ppl.examples import gmm
from ppl.numerics.dense import contract

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")

VARIANTS = [
    (cases.ancestry, ()),
    (cases.ancestry, ("gaps", "weights")),
    (cases.ancestry, ("alleles", "gaps")),
    (cases.authored_topics, ("weights",)),
    (cases.authored_topics, ("learned credit",)),
    (cases.scored_topics, ("gaps", "weights")),
    (cases.topics_by_period, ("weights",)),
    (cases.topics_by_period, ("logits",)),
    (cases.sparse_factors, ("weights",)),
    (cases.sparse_factors, ("offset", "gaps")),
    (cases.few_effects, ("noise", "gaps")),
    (cases.core_tensor, ()),
    (cases.network, ()),
    (cases.ratings, ()),
    (cases.ratings, ("factors outside", "biases")),
    (cases.ratings, ("biases", "gaps", "weights")),
    (cases.listed_cells, ("gaps", "weights")),
    (cases.listed_cells, ("counts",)),
    (cases.clusters_with_gaps, ("weights",)),
    (cases.clusters_with_gaps, ("far apart",)),
    (cases.two_way_groups, ("weights",)),
    (cases.two_way_groups, ("gaps",)),
    (cases.listed_pairs, ("gaps", "weights")),
    (cases.listed_pairs, ("once",)),
    (cases.votes, ("weights",)),
    (cases.mixture_emissions, ("ragged",)),
    (cases.pairwise_inputs, ()),
]


@pytest.mark.parametrize(("declare", "features"), VARIANTS)
def test_the_code_matches_the_interpreter(declare, features):
    code_matches_interpreter(Trial(cases.subject(declare, *features)))


def sweep_source(declare, *features, **sizes):
    """The generated code that runs in every sweep."""
    subject = cases.subject(declare, *features, **sizes)
    source = subject.model.derive(subject.data, **subject.options).source()
    return source[source.index("def update_") :]


@pytest.mark.parametrize(
    ("declare", "sizes"), [(cases.listed_pairs, {"nodes": 100}), (cases.votes, {"items": 1000})], ids=["pairs", "votes"]
)
def test_a_long_table_that_is_nearly_full_becomes_a_matrix(declare, sizes):
    assert "sum_into" not in sweep_source(declare, count=10_000, **sizes)
    assert "sum_into" in sweep_source(declare, count=10_000, **{name: 20 * size for name, size in sizes.items()})


@pytest.mark.parametrize("features", [(), ("logits",)])
def test_a_softmax_stays_factored_when_a_table_is_read_through_two_maps(features):
    assert "update('z'" not in sweep_source(cases.topics_by_period, *features, docs=500, length=50)


def test_a_gram_matrix_that_one_step_takes_serves_the_next():
    source = sweep_source(cases.scored_topics, docs=2000, length=50)
    assert source.count("def over_token") > 1
    assert "ProductOfDeviations" not in source[source.index("def update_tau") :].split("data.sum(")[0]


@pytest.mark.parametrize("features", [(), ("factors outside",)])
def test_second_moments_are_pooled_whichever_way_the_plates_nest(features):
    source = sweep_source(cases.ratings, *features, users=900, items=600, count=20_000)
    assert source.count("outer_into(") == source.count(".pooled(") == 2


@pytest.mark.parametrize("features", [(), ("counts",)])
def test_a_product_of_three_tables_is_never_gathered_to_the_rows(features):
    source = sweep_source(cases.listed_cells, *features, side=300, count=20_000)
    assert "products_into(" in source and "triple_dot(" in source


def test_gaps_in_a_mixture_build_no_residual():
    source = sweep_source(cases.clusters_with_gaps, rows=20_000)
    assert "DifferencesWithGaps(" in source and "residual" not in source


def test_a_binary_table_is_read_once_a_step_and_its_zeros_never():
    source = sweep_source(cases.two_way_groups, rows=500, columns=400)
    assert source.count("data.values('x')") <= source.count("def update_") == 3
    assert "1.0 - " not in source


@pytest.mark.parametrize("vectors", [2, 5, 12])
@pytest.mark.parametrize("spec", ["kp,np->kn", "kn,np->kp", "pk,np->nk"])
def test_thin_products_of_a_part_of_a_matrix(force, spec, vectors):
    force(least_for_thin_product=1)
    rng, sizes = np.random.default_rng(0), {"k": vectors, "n": 71, "p": 1061}
    thin, matrix = rng.normal(size=[sizes[axis] for axis in spec[:2]]), rng.normal(size=(71, 1100))[:, 20:1081]
    assert_allclose(contract(spec, thin, matrix), np.einsum(spec, thin, matrix), atol=1e-11)


def test_no_table_of_fourth_moments_is_made():
    source = cases.subject(cases.pairwise_inputs, rows=5000, inputs=40, rank=3)
    data, _ = source.model.start(source.data)
    exec(source.model.derive(source.data).source(), scope := {})
    assert max(map(np.ndim, vars(scope["prepare"](data)).values())) < 4


@pytest.mark.parametrize("outlier", [0.0, 60.0], ids=["dead", "chosen by an outlier"])
def test_dead_components_leave_the_distances(outlier):
    x = np.random.default_rng(0).normal(0, 0.1, (40, 3)) + 5 * (np.arange(40) % 2)[:, None]
    model = gmm.model(5)
    fit = model.fit({"x": x}, init={"z": np.arange(40) % 2}, max_sweeps=3, tol=0, refine=False)
    x[7] += outlier
    trial = Trial(SimpleNamespace(declare=lambda _: model, data={"x": x}, options={}))
    q = {**trial.q, **{name: fit.factors[name] for name in ("pi", "Lambda, mu")}}
    trial.shaken = lambda: q
    assert (
        trial.interpreter.updated([trial.problem.plan.blocks["z"]], q)["z"].arrays["p z"][:, 2:].max() > 0.1
    ) == bool(outlier)
    code_matches_interpreter(trial)
