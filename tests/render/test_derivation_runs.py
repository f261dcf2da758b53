"""What is printed is what runs: the document's own equations, evaluated by naive loops, against the generated code."""

import math
from itertools import product

import numpy as np
import pytest
from helpers import derivation_cases as cases
from scipy import special

from ppl.blocks.kinds import KINDS
from ppl.conjugacy.terms import sum_of
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Axis, Mean, Ref
from ppl.ir.rewrite import walk
from ppl.ir.statistics import IndicatorOf, ValueOf
from ppl.render.derivation.compose import compose
from ppl.render.derivation.document import Call, Equation, Sign, Solve
from ppl.render.derivation.story import FIRST, LAST, LATER


class Loops:
    """Evaluates entry by entry. A `Mean` is taken under the generated code's q, and a `Sign` is read from a table."""

    def __init__(self, problem, q):
        self.analysis, self.data, self.q = problem.analysis, problem.data, dict(q)
        self.tables, self.values, self.named, self.means = {}, {}, {}, {}

    def entries(self, axes):
        axes = list(axes)
        return (
            dict(zip(axes, codes, strict=True)) for codes in product(*(range(self.data.size(a.plate)) for a in axes))
        )

    def array(self, expr, axes, at=None):
        flat = [self(expr, (at or {}) | entry) for entry in self.entries(axes)]
        return np.reshape(flat, [self.data.size(axis.plate) for axis in axes])

    def __call__(self, expr, at):
        def codes(indices):
            return tuple(int(self(index, at)) for index in indices)

        match expr:
            case nodes.Const(value):
                return value
            case Axis():
                return at[expr]
            case nodes.Size(plate):
                return self.data.size(plate)
            case nodes.Member():
                return self.data.array(expr)
            case Ref(name, indices, "value") if name in self.values:
                return self.values[name][codes(indices)]
            case Ref(name, indices, "value") if name in self.analysis.joint.unknowns:
                return self.q[self.analysis.expectation.block_of[name].name].expect(ValueOf(name))[codes(indices)]
            case Ref():
                return np.asarray(self.data.array(expr))[codes(expr.at)]
            case Sign():
                return self.tables[key(expr)][codes(expr.at)]
            case nodes.ExpectedStatistic(block, what, indices):
                return self.q[block].expect(what)[codes(indices)]
            case Mean(body):
                if body not in self.means:
                    terms = self.analysis.joint.expander.expand(body)
                    self.means[body] = sum_of(part for term in terms for part in self.analysis.expectation.of(term))
                return self(self.means[body], at)
            case Call():
                return self.named.get(expr, 0.0)
            case nodes.Add(terms):
                return math.fsum(self(term, at) for term in terms)
            case nodes.Mul(factors):
                # What a gate closes may have no value.
                with np.errstate(all="ignore"):
                    values = [self(factor, at) for factor in factors]
                return 0.0 if 0 in values else math.prod(values)
            case nodes.Pow(base, exponent):
                return np.float64(self(base, at)) ** exponent
            case nodes.Delta(left, right):
                return float(self(left, at) == self(right, at))
            case nodes.Residual(body):
                return self(body, at)
            case nodes.Apply("gaussian_entropy", (covariance,)):
                return np.linalg.slogdet(2 * np.pi * np.e * self(covariance, at))[1] / 2
            case nodes.Apply(function, arguments):
                return float(FUNCTIONS[function](*(self(argument, at) for argument in arguments)))
            case nodes.Sum(bound, body):
                return math.fsum(self(body, at | entry) for entry in self.entries(bound))
            case nodes.SumWithin((row,), body, (parent,)):
                weights = self.data.weights(row.plate) * (self.data.parents(row.plate) == self(parent, at))
                return weights @ self.array(body, [row], at)
            case nodes.Max(bound, body):
                return self.array(body, bound, at).max()
            case nodes.LogDet(bound, body):
                return np.linalg.slogdet(self.array(body, bound, at))[1]
            case nodes.Inverse(bound, body, indices):
                return np.linalg.inv(self.array(body, bound, at))[codes(indices)]
        raise TypeError(expr)

    def store(self, left, array):
        (self.tables if isinstance(left, Sign) else self.values)[key(left)] = array

    def run(self, statement):
        match statement:
            case Solve():
                self.solve(statement)
            case Equation(nodes.Inverse(_, matrix, at), right):
                self.store(matrix, np.linalg.inv(self.array(right, (*matrix.at[:-2], *at))))
            case Equation(nodes.Pow(base, exponent), right):
                self.store(base, self.array(right, base.at) ** (1 / exponent))
            case Equation(Sign() | Ref() as left, right):
                array = self.array(right, left.at)
                states = tuple(left.at.index(axis) for axis in statement.normalised)
                self.store(left, array / array.sum(states, keepdims=True) if states else array)

    def solve(self, system):
        batch_axes, varying = system.mean.at, system.precision.at
        inner = {x.name: [axis for axis in x.at if axis not in batch_axes] for x in system.parts}
        shape = {name: [self.data.size(axis.plate) for axis in axes] for name, axes in inner.items()}
        ends = np.cumsum([math.prod(sizes) for sizes in shape.values()])
        span = {name: slice(end - math.prod(shape[name]), end) for name, end in zip(shape, ends, strict=True)}
        lead = tuple(self.data.size(axis.plate) for axis in varying)
        pairs = [(x, y) for x, y in product(inner, inner) if ("P", (x, y), False) in self.tables]
        precision = np.zeros((*lead, ends[-1], ends[-1]))
        for x, y in pairs:
            part = self.tables["P", (x, y), False].reshape(precision[..., span[x], span[y]].shape)
            precision[..., span[y], span[x]] = part.swapaxes(-1, -2)
            precision[..., span[x], span[y]] = part
        latent = np.concatenate([np.full(math.prod(shape[name]), name not in system.points) for name in inner])
        whole = self.tables[key(system.covariance)] = np.linalg.inv(precision[..., latent, :][..., latent])
        covariance = np.zeros_like(precision)
        covariance[..., np.outer(latent, latent)] = whole.reshape(*lead, -1)
        for x, y in product(inner, inner):
            self.tables["S", (x, y), False] = covariance[..., span[x], span[y]].reshape((*lead, *shape[x], *shape[y]))
        means = {x.name: np.zeros([self.data.size(axis.plate) for axis in x.at]) for x in system.parts}
        for at in self.entries(batch_axes):
            linear = [self.array(Sign("h", (x.name,), x.at), inner[x.name], at).ravel() for x in system.parts]
            mean = np.linalg.solve(precision[tuple(at[axis] for axis in varying)], np.concatenate(linear))
            for x in system.parts:
                means[x.name][tuple(at.get(a, slice(None)) for a in x.at)] = mean[span[x.name]].reshape(shape[x.name])
        for name, mean in means.items():
            self.store(Ref(name) if name in system.points else Sign("m", (name,)), mean)


def key(left):
    return (left.letter, left.owners, left.whole) if isinstance(left, Sign) else left.name


def probabilities(section):
    """Each table that the words define as q(z = k), with the expectation that it stands for."""
    for paragraph in section.paragraphs:
        for event, equals, table in zip(paragraph.words, paragraph.words[1:], paragraph.words[2:], strict=False):
            if equals == " = " and isinstance(table, Sign):
                yield table, Mean(nodes.mul(*event.arguments))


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


def probe_chain(loops, law, block):
    """The dense Gaussian whose log density is the printed quadratic."""
    (unknown,) = block.unknowns
    name, shape = unknown.name, [loops.data.size(axis.plate) for axis in unknown.axes]

    def at(x):
        loops.values[name] = x.reshape(shape)
        return loops(law, {})

    units = np.eye(math.prod(shape))
    covariance = np.linalg.inv([[at(a) + at(b) - at(a + b) - at(0 * a) for a in units] for b in units])
    mean = covariance @ [(at(a) - at(-a)) / 2 for a in units]
    del loops.values[name]
    steps, pairs = np.arange(shape[0]), covariance.reshape(shape[0], -1, shape[0], len(units) // shape[0])
    loops.store(Sign("m", (name,)), mean.reshape(shape))
    loops.store(Sign("S", block.step.variables, whole=True), covariance)
    for other, rows in ((name, steps), (block.timeline.lagged[name], loops.data.previous(unknown.axes[0].plate))):
        loops.store(Sign("S", (name, other)), pairs[steps, :, rows].reshape(*shape, *shape[1:]))


def check_recursions(loops, section, along):
    """Going forward and then back gives the marginals that were found from the whole chain's density."""
    expected, firsts = dict(loops.tables), np.asarray(loops.data.array(Ref(along.plate, (along,), "first")), bool)
    holds = {FIRST: firsts, LAST: np.roll(firsts, -1), LATER: ~firsts}
    forward, back = (list(section.statements(role)) for role in ("forward", "back"))
    for left in (equation.left for equation in forward + back if all(isinstance(a, Axis) for a in equation.left.at)):
        loops.store(left, np.zeros([loops.data.size(axis.plate) for axis in left.at]))
    for equations, steps in ((forward, range(len(firsts))), (back, range(len(firsts))[::-1])):
        for step, equation in product(steps, equations):
            if holds[equation.note[0] if equation.note else LATER][step]:
                entries = [entry | {along: step} for entry in loops.entries(equation.left.axes - {along})]
                values = np.array([loops(equation.right, entry) for entry in entries])
                for entry, value in zip(entries, values / values.sum() if equation.normalised else values, strict=True):
                    loops.tables[key(equation.left)][tuple(int(loops(a, entry)) for a in equation.left.at)] = value
    for equation in back:
        steps = slice(None) if equation.note else ~firsts
        close(loops.tables[key(equation.left)][steps], expected[key(equation.left)][steps])
    assert back
    loops.tables = expected


def started(case):
    model, data, options = case(np.random.default_rng(0))
    fit = model.fit(data, max_sweeps=1, tol=0, **options)
    problem = fit.solution.problem
    return problem, Loops(problem, fit.factors), compose(problem.analysis).sections


def close(printed, ran):
    np.testing.assert_allclose(printed, ran, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("case", cases.CASES)
def test_a_sweep_of_the_printed_updates_is_the_generated_one(case):
    problem, loops, sections = started(case)
    by_block = {section.block: section for section in sections}
    for table, mean in (pair for section in sections for pair in probabilities(section)):
        loops.store(table, loops.array(mean, table.at))
    counts = [s for section in sections for s in section.statements("update") if getattr(s, "left", None)]
    counts = [s for s in counts if isinstance(s.left, Sign) and s.left.letter == "N"]
    names = [statement for section in sections for statement in section.statements("names")]

    for block in problem.analysis.blocks:
        section = by_block[block.name]
        for statement in (*names, *counts, *section.statements("update")):
            loops.run(statement)
        if block.family.endswith("chain"):
            law = next(s.right for s in section.statements("update") if isinstance(s.left, nodes.Apply))
            probe_chain(loops, law, block) if block.anchored else enumerate_chain(loops, law, section, block)
            check_recursions(loops, section, block.timeline.along)
        loops.q[block.name] = problem.update(block, loops.q)
        for table, mean in probabilities(section):
            close(loops.array(table, table.at), loops.array(mean, table.at))
        for name in list(loops.values):
            close(loops.values.pop(name), loops.q[block.name].expect(ValueOf(name)))

    # The left sides are read from the generated code's factors, and the right ones from the printed parameters.
    expectations = [statement for section in sections for statement in section.statements("expectations")]
    assert expectations or all(u.is_selector or u.is_point for u in problem.analysis.joint.unknowns.values())
    for equation in expectations:
        later = [node for node in walk(equation.left) if getattr(node, "role", "") == "previous"]
        gate = nodes.mul(*(1 - Ref(node.name, node.at, "first") for node in later))
        axes = sorted(equation.left.axes)
        close(loops.array(gate * equation.right, axes), loops.array(gate * equation.left, axes))

    # The printed log joint is the exact one. Where a term's mean has no closed form, a step says what is taken for it.
    for statement in names:
        loops.run(statement)
    taken = [equation for section in sections for equation in section.statements("bounds")]
    printed = {loops.array(each.right, sorted(each.left.axes)).sum() for each in taken}
    ran = {loops.array(Mean(each), sorted(each.axes)).sum() for each in problem.analysis.bounds}
    assert all(np.isclose(value, list(printed), rtol=1e-7).any() for value in ran)
    if taken:
        return
    bound, *entropies = sections[-1].statements()
    loops.named = {equation.left: loops(equation.right, {}) for equation in entropies}
    energy = sum(loops(Mean(equation.right), {}) for equation in sections[1].statements())
    held = frozenset(block.name for block in problem.analysis.blocks)
    close(energy + sum(loops(part, {}) for part in bound.right.children[1:]), problem.sweep(loops.q, held)[1].bound)


@pytest.mark.parametrize("name", ["topics", "mixture", "ratings", "mixed_effects", "change_point", "state_space"])
def test_the_printed_log_joint_and_terms_are_those_of_the_declared_densities(name):
    problem, loops, sections = started(getattr(cases, name))
    graph, rng = problem.graph, np.random.default_rng(1)

    def redraw(block):
        loops.values |= {name: draws[0] for name, draws in loops.q[block.name].draw(rng, 1).items()}

    def declared(variable):
        return loops(nodes.total(graph.inline(variable.log_density()), variable.batch_axes), {})

    for block in problem.analysis.blocks:
        redraw(block)
    random = graph.of_kind("latent", "observed")
    close([loops(equation.right, {}) for equation in sections[1].statements()], list(map(declared, random)))
    for block, section in zip(problem.analysis.blocks, sections[3:-1], strict=True):
        (terms,) = section.statements("terms")
        before = sum(map(declared, random)) - loops(terms.right, {})
        redraw(block)
        close(sum(map(declared, random)) - loops(terms.right, {}), before)


def test_a_kind_with_no_presenter_prints_its_natural_parameters(monkeypatch):
    for kind in KINDS:
        monkeypatch.setattr(kind, "presenter", "")
    problem, loops, sections = started(cases.topics)
    for block, section in zip(problem.analysis.blocks, sections[3:-1], strict=True):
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


def test_a_grid_holds_the_printed_density():
    problem, loops, sections = started(cases.shape_on_a_grid)
    (law,) = next(section for section in sections if section.block == "alpha").statements("update")
    points, logs = np.linspace(1e-3, 15, 1500), []
    for point in points:
        loops.values["alpha"] = np.asarray(point)
        logs.append(loops(law.right, {}))
    updated = problem.update(problem.analysis.expectation.block_of["alpha"], loops.q)
    assert special.softmax(logs) @ points == pytest.approx(updated.marginal("alpha").mean(), rel=1e-4)
