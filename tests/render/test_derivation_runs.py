"""What is printed is what runs: the document's own equations, evaluated by naive loops, against the library's."""

import math
from itertools import product

import numpy as np
import pytest
from helpers import derivation_cases as cases
from helpers import reader
from helpers.paper_models import PAPERS, local_trend
from helpers.printed import Loops, check_sweep, close, key, probabilities
from helpers.random_models import random_model
from scipy import special

import ppl
from ppl.blocks.kinds import KINDS
from ppl.examples import pooling
from ppl.ir import nodes
from ppl.ir.statistics import ENTROPY, IndicatorOf, ValueOf
from ppl.render.derivation.document import Sign


def fitted(case):
    fit = cases.after_one_sweep(case)
    return fit.solution.problem, fit.factors, fit.derivation._document


def started(case):
    problem, q, document = fitted(case)
    return problem, Loops(problem, q), document.sections


@pytest.mark.parametrize("case", cases.CASES + PAPERS)
def test_a_sweep_of_the_printed_updates_is_the_librarys(case):
    problem, q, document = fitted(case)
    check_sweep(problem, q, document)
    assert reader.check_text(problem, document) > 5


@pytest.mark.parametrize("seed", [0, 1, 4, 10, 13, 14, 18, 23, 24, 26, 32, 38, 49, 54, 126])
def test_a_random_model_is_right_as_printed(seed):
    subject = random_model(seed, 1 + seed % 5)
    fit = subject.declare(ppl).fit(subject.data, **subject.options, max_sweeps=1, tol=0, refine=False)
    check_sweep(fit.solution.problem, fit.factors, fit.derivation._document)
    assert reader.check_text(fit.solution.problem, fit.derivation._document)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("k′ > k", "k′ ≥ k"), ("1[k < K]", "1[k < K − 1]"), ("x[n] − m[k]", "x[n] + m[k]"), ("∑_n r[n,k] x", "r[n,k] x")],
)
def test_the_reader_notices_a_misprint(monkeypatch, right, wrong):
    problem, _, document = fitted(cases.sticks)
    monkeypatch.setattr(
        reader, "Reader", lambda text, world, read=reader.Reader: read(text.replace(right, wrong), world)
    )
    with pytest.raises((AssertionError, KeyError)):
        reader.check_text(problem, document)


def enumerate_chain(loops, law, section, block):
    (unknown,) = block.unknowns
    paths = list(product(range(loops.data.size(unknown.states)), repeat=loops.data.size(unknown.axes[0].plate)))
    scores, indicators = [], {}
    for path in paths:
        loops.values[unknown.name] = np.array(path)
        scores.append(loops(law, {}))
        for table, mean in probabilities(section):
            gate = block.timeline.gate(block.timeline.along) if len(table.at) > 2 else 1
            indicators.setdefault(table, []).append(loops.array(mean.body * gate, table.at))
    del loops.values[unknown.name]
    for table, arrays in indicators.items():
        loops.store(table, np.tensordot(special.softmax(scores), arrays, 1))


def dense_gaussian(loops, law, unknowns):
    """The mean and covariance of the Gaussian whose log density is a printed quadratic, with all entries stacked."""
    shapes = {x.name: [loops.data.size(axis.plate) for axis in x.axes] for x in unknowns}
    ends = np.cumsum(list(map(math.prod, shapes.values())))

    def at(x):
        loops.values |= {
            name: part.reshape(shapes[name]) for name, part in zip(shapes, np.split(x, ends), strict=False)
        }
        return loops(law, {})

    units = np.eye(ends[-1])
    covariance = np.linalg.inv([[at(a) + at(b) - at(a + b) - at(0 * a) for a in units] for b in units])
    mean = covariance @ [(at(a) - at(-a)) / 2 for a in units]
    loops.values.clear()
    return mean, covariance


def probe_chain(loops, law, block):
    (unknown,) = block.unknowns
    name, shape = unknown.name, [loops.data.size(axis.plate) for axis in unknown.axes]
    mean, covariance = dense_gaussian(loops, law, block.unknowns)
    steps, pairs = np.arange(shape[0]), covariance.reshape(shape[0], -1, shape[0], len(mean) // shape[0])
    loops.store(Sign("m", (name,)), mean.reshape(shape))
    for other, rows in ((name, steps), (block.timeline.lagged[name], loops.data.previous(unknown.axes[0].plate))):
        loops.store(Sign("S", (name, other)), pairs[steps, :, rows].reshape(*shape, *shape[1:]))


@pytest.mark.parametrize("case", [cases.hidden_markov, cases.state_space, cases.random_walk])
def test_going_forward_and_back_gives_the_marginals_of_the_printed_density(case):
    problem, q, document = fitted(case)
    loops = check_sweep(problem, q, document)
    (section,) = (section for section in document.sections if any(section.statements("back")))
    block = problem.analysis.expectation.block_of[section.variables[0].name]
    law = next(each.right for each in section.statements("update") if isinstance(each.left, nodes.Apply))
    lefts = {key(each.left): each.left for each in section.statements("back") if each.left.axes >= set(each.left.at)}
    later = block.timeline.gate(block.timeline.along)
    recursed = [loops.array(later * left, left.at) for left in lefts.values()]
    for name in lefts:
        del loops.tables[name]
    probe_chain(loops, law, block) if block.anchored else enumerate_chain(loops, law, section, block)
    for left, expected in zip(lefts.values(), recursed, strict=True):
        close(loops.array(later * left, left.at), expected)


def test_the_printed_density_of_a_chain_of_two_variables_is_the_librarys():
    problem, loops, sections = started(local_trend)
    block = problem.analysis.expectation.block_of["level"]
    law, *parts = next(section for section in sections if section.block == block.name).statements("update")
    for part in parts:
        loops.run(part)
    (mean, covariance), updated = dense_gaussian(loops, law.right, block.unknowns), problem.update(block, loops.q)
    close(mean, np.concatenate([updated.expect(ValueOf(x.name)) for x in block.unknowns]))
    close(np.linalg.slogdet(2 * np.pi * np.e * covariance)[1] / 2, updated.expect(ENTROPY))


@pytest.mark.parametrize("name", ["topics", "mixture", "ratings", "mixed_effects", "change_point", "state_space"])
def test_the_printed_log_joint_and_terms_are_those_of_the_declared_densities(name):
    problem, loops, sections = started(getattr(cases, name))
    graph, rng = problem.graph, np.random.default_rng(1)
    for design in (statement for section in sections for statement in section.statements("names")):
        loops.run(design)

    def redraw(block):
        loops.values |= {name: draws[0] for name, draws in loops.q[block.name].draw(rng, 1).items()}

    def declared(variable):
        return loops(nodes.total(graph.inline(variable.log_density()), variable.batch_axes), {})

    for block in problem.analysis.blocks:
        redraw(block)
    random = graph.of_kind("latent", "observed")
    close([loops(equation.right, {}) for equation in sections[1].statements()], list(map(declared, random)))
    for block, section in zip(problem.analysis.blocks, (each for each in sections if each.block), strict=True):
        (terms,) = section.statements("terms")
        before = sum(map(declared, random)) - loops(terms.right, {})
        redraw(block)
        close(sum(map(declared, random)) - loops(terms.right, {}), before)


def test_a_kind_with_no_presenter_prints_its_natural_parameters(monkeypatch):
    for kind in KINDS:
        monkeypatch.setattr(kind, "presenter", "")
    problem, loops, sections = started(cases.topics)
    for block, section in zip(problem.analysis.blocks, (each for each in sections if each.block), strict=True):
        (equation,) = section.statements("update")
        natural = loops.array(equation.right, equation.left.at)
        updated = problem.update(block, loops.q)
        if block.name == "z":
            close(special.softmax(natural, -1), updated.expect(IndicatorOf("z")))
        else:
            close(natural + 1, updated.arrays["concentration"])


def test_newton_steps_climb_the_printed_objective():
    problem, loops, sections = started(cases.learned_shape)
    block = problem.analysis.expectation.block_of["alpha"]
    (objective,) = next(section for section in sections if section.block == block.name).statements("update")
    for _ in range(5):
        loops.q[block.name] = problem.update(block, loops.q)
    best, heights = loops.q[block.name].expect(ValueOf("alpha")), []
    for factor in (0.999, 1.0, 1.001):
        loops.values["alpha"] = np.asarray(best * factor)
        heights.append(loops(objective.right, {}))
    assert heights[0] < heights[1] > heights[2]


def test_given_the_number_on_a_grid_the_rest_has_its_conjugate_update():
    errors, y, spread = np.array([1.0, 2.0, 0.5]), np.array([1.0, -2.0, 0.3]), 1.7
    problem, loops, sections = started(lambda rng: (pooling.model(), {"y": y, "error": errors}, {}))
    loops.values["tau"] = np.asarray(spread)
    for statement in next(section for section in sections if section.block).statements("update"):
        loops.run(statement)
    prior = problem.graph["mu"].distribution.arguments["sd"].value ** 2 + spread**2 * np.eye(3)
    close(loops.tables["m", ("theta",)], prior @ np.linalg.solve(prior + np.diag(errors**2), y))


def test_a_grid_holds_the_printed_density():
    problem, loops, sections = started(cases.shape_on_a_grid)
    (law,) = next(section for section in sections if section.block == "alpha").statements("update")
    points, logs = np.linspace(1e-3, 15, 1500), []
    for point in points:
        loops.values["alpha"] = np.asarray(point)
        logs.append(loops(law.right, {}))
    updated = problem.update(problem.analysis.expectation.block_of["alpha"], loops.q)
    assert special.softmax(logs) @ points == pytest.approx(updated.marginal("alpha").mean(), rel=1e-4)
