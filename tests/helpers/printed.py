"""The equations of a derivation, evaluated by naive loops, against the library's own updates and bound."""

import math
from itertools import product

import numpy as np
from helpers.interpreter import Interpreter

from ppl.conjugacy.terms import sum_of
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Axis, Ref
from ppl.ir.plates import BIT
from ppl.ir.rewrite import walk
from ppl.ir.statistics import ValueOf
from ppl.ir.variational import ExpectedStatistic, Mean, Residual
from ppl.render.derivation.document import Call, Definition, End, Equation, Sign, Solve
from ppl.render.derivation.expectations import means_in
from ppl.render.derivation.story import FIRST, LAST, LATER


class Loops:
    """Evaluates entry by entry. A `Mean` is taken under the generated code's q, and a `Sign` is read from a table."""

    def __init__(self, problem, q):
        self.analysis, self.data, self.q = problem.analysis, problem.data, dict(q)
        self.tables, self.values, self.wholes, self.means = {}, {}, {}, {}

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
            case End(plate, is_last):
                return self.data.size(plate) - 1 if is_last else 0
            case nodes.Member():
                return self.data.array(expr)
            case Ref(name, indices, "value") if name in self.values:
                return self.values[name][codes(indices)]
            case Ref(name, indices, "value") if name in self.analysis.joint.unknowns:
                return self.q[self.analysis.expectation.block_of[name].name].expect(ValueOf(name))[codes(indices)]
            case Ref():
                return np.asarray(self.data.array(expr))[codes(expr.at)]
            case Sign(_, owners, indices, whole=True):
                return self.wholes[owners, codes(indices)]
            case Sign():
                return self.tables[key(expr)][codes(expr.at)]
            case ExpectedStatistic(block, what, indices):
                return self.q[block].expect(what)[codes(indices)]
            case Mean(body):
                if body not in self.means:
                    terms = self.analysis.joint.expander.expand(body)
                    self.means[body] = sum_of(part for term in terms for part in self.analysis.expectation.of(term))
                return self(self.means[body], at)
            case Call("const"):
                return 0.0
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
            case Residual(body):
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
            case LogDet(bound, body):
                return np.linalg.slogdet(self.array(body, bound, at))[1]
            case Inverse(bound, body, indices):
                return np.linalg.inv(self.array(body, bound, at))[codes(indices)]
        raise TypeError(expr)

    def store(self, left, array):
        (self.tables if isinstance(left, Sign) else self.values)[key(left)] = array

    def put(self, left, axes, array, at=None):
        """Set the entries of a table that `left` names, as these axes vary. A number among its subscripts is a bit."""
        tables = self.tables if isinstance(left, Sign) else self.values
        plates = [index.name if isinstance(index, Ref) else getattr(index, "plate", BIT) for index in left.at]
        table = tables.setdefault(key(left), np.zeros([self.data.size(plate) for plate in plates]))
        for entry, value in zip(self.entries(axes), np.ravel(array), strict=True):
            table[tuple(int(self(index, (at or {}) | entry)) for index in left.at)] = value

    def run(self, statement, at=None):
        """Carry out one statement, for all values of its indices but those that are given."""
        if isinstance(statement, Solve):
            self.solve(statement)
            return
        left, right = statement.left, statement.right
        if isinstance(left, Inverse):
            left, right = left.body, Inverse(left.bound, right, left.at)
        elif isinstance(left, nodes.Pow):
            left, right = left.base, right ** (1 / left.exponent)
        if isinstance(left, Sign | Ref):
            axes = sorted(left.axes - set(at or ()))
            array, states = self.array(right, axes, at), tuple(map(axes.index, statement.normalised))
            self.put(left, axes, array / array.sum(states, keepdims=True) if states else array, at)

    def solve(self, system):
        """Stack the parts, solve, and hand the results back out."""
        for at in self.entries(system.mean.at):
            sizes = [len(list(self.entries(part.axes))) for part in system.parts]
            span = dict(zip(system.parts, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))
            precision, covariance = np.zeros((2, sum(sizes), sum(sizes)))
            for pair in (pair for pair in system.pairs if pair.precision):
                rows, columns = span[pair.first], span[pair.second]
                part = self.array(pair.precision, pair.first.axes + pair.columns, at).reshape(len(rows), -1)
                precision[np.ix_(columns, rows)], precision[np.ix_(rows, columns)] = part.T, part
            linear = np.concatenate([self.array(part.potential, part.axes, at).ravel() for part in system.parts])
            mean, latent = (
                np.linalg.solve(precision, linear),
                [n for p in span if p.mean != p.variable for n in span[p]],
            )
            covariance[np.ix_(latent, latent)] = whole = np.linalg.inv(precision[np.ix_(latent, latent)])
            self.wholes[system.covariance.owners, tuple(at[axis] for axis in system.covariance.at)] = whole
            for part in system.parts:
                self.put(part.mean, part.axes, mean[span[part]], at)
            for pair in (pair for pair in system.pairs if pair.covariance):
                part = covariance[np.ix_(span[pair.first], span[pair.second])]
                self.put(pair.covariance, pair.first.axes + pair.columns, part, at)

    def recurse(self, section):
        """Go forward along a chain, and then back."""
        forward, back = (list(section.statements(role)) for role in ("forward", "back"))
        along = forward[0].note[-1]
        firsts = np.asarray(self.data.array(Ref(along.plate, (along,), "first")), bool)
        lasts = ~np.isin(np.arange(len(firsts)), self.data.previous(along.plate)[~firsts])
        holds = {FIRST: firsts, LAST: lasts, LATER: ~firsts}
        for equations, steps in ((forward, range(len(firsts))), (back, range(len(firsts))[::-1])):
            for step, equation in product(steps, equations):
                if holds[equation.note[0] if equation.note else LATER][step]:
                    self.run(equation, {along: step})


def key(left):
    return (left.letter, left.owners) if isinstance(left, Sign) else left.name


def close(printed, ran):
    np.testing.assert_allclose(printed, ran, rtol=1e-6, atol=1e-8)


def probabilities(section):
    """Each table that the words define as q(z = k), with the expectation that it stands for."""
    for paragraph in section.paragraphs:
        for event, equals, table in zip(paragraph.words, paragraph.words[1:], paragraph.words[2:], strict=False):
            if equals == " = " and isinstance(table, Sign):
                yield table, Mean(nodes.mul(*event.arguments))


def after_the_first(expr):
    """1 at the steps where each previous value that an expression reads exists."""
    steps = (node for node in walk(expr) if getattr(node, "role", "") == "previous" and node.axes <= expr.axes)
    return nodes.mul(*(1 - Ref(node.name, node.at, "first") for node in steps))


def swept(problem, q, document):
    """Run each block's printed update beside the library's, and give the loops with all that the two leave."""
    loops, interpreter, sections = Loops(problem, q), Interpreter(problem), document.sections
    for table, mean in (pair for section in sections for pair in probabilities(section)):
        loops.store(table, loops.array(mean, table.at))
    names = [s for section in sections for s in section.statements("names", "update") if isinstance(s, Definition)]
    for block in problem.analysis.blocks:
        (section,) = (section for section in sections if section.block == block.name)
        for statement in (*names, *section.statements("update")):
            loops.run(statement)
        if any(section.statements("forward")):
            loops.recurse(section)
        loops.q = interpreter.updated([block], loops.q)
        for table, mean in probabilities(section):
            close(*(loops.array(after_the_first(mean) * side, table.at) for side in (table, mean)))
        for name in list(loops.values):
            close(loops.values.pop(name), loops.q[block.name].expect(ValueOf(name)))
    for statement in names:
        loops.run(statement)
    return loops


def check_sweep(problem, q, document):
    """The printed updates give the library's factors, and the printed expectations and ELBO are those under them."""
    loops, sections = swept(problem, q, document), document.sections
    statements = [each for section in sections for each in section.statements("update", "names", "expectations")]
    exprs = [document.expected_log_joint, *(each.right for each in statements if isinstance(each, Equation))]
    assert not [mean for expr in exprs for mean in means_in(expr) if not document.expectations.definition_of(mean)]
    # The left sides are read from the library's factors, and the right ones from the printed parameters.
    for equation in (each for section in sections for each in section.statements("expectations", "bound terms")):
        gate, axes = after_the_first(equation.left), sorted(equation.left.axes)
        close(loops.array(gate * equation.right, axes), loops.array(gate * equation.left, axes))
    _, *entropies = sections[-1].statements("bound")
    printed = sum(loops(part, {}) for part in (document.expected_log_joint, *(each.right for each in entropies)))
    close(printed, Interpreter(problem).bound(loops.q))
    return loops
