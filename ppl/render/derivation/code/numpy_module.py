"""A derivation as a module that needs only NumPy and SciPy: a start, the printed updates, and the ELBO.

Each printed equation becomes one assignment. An expectation or a count always holds, so it becomes a function of the
parameters as they stand.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.blocks.base.block import Block
from ppl.conjugacy.unknown import Unknown
from ppl.errors import ModelError, listed, printable
from ppl.ir.functions import HERMITE_NODES
from ppl.ir.nodes import Apply, Axis, Const, Expr, Member, Ref, add, factors_of, log
from ppl.ir.plates import BIT
from ppl.ir.rewrite import walk
from ppl.ir.variational import Mean
from ppl.render.derivation import typeset, writers
from ppl.render.derivation.code import sweep
from ppl.render.derivation.code.arrays import ArrayCode, ArrayWriter, NoArrayForm, subscripts
from ppl.render.derivation.code.helpers import HELPERS, SCIPY
from ppl.render.derivation.code.identifiers import Identifiers
from ppl.render.derivation.code.inputs import Inputs
from ppl.render.derivation.compose import Document
from ppl.render.derivation.document import Definition, Equation, Section, Sign, Solve, Statement
from ppl.render.derivation.story import FIRST, LAST

_RESERVED = (*HELPERS, *SCIPY, "np", "rng", "fit", "elbo", "bounds", "start", "sweeps", "seed", "solved", "energy")
_BUILT_INS = (
    *("entropy", "floor", "before", "abs"),
    "entries",
    "minimize",
    "float",
    "int",
    "range",
    "reversed",
    "dict",
    "max",
    "sum",
    "len",
    "zip",
    "list",
    "ValueError",
)
_WIDTH, _INDENT = 108, "    "
_FIT = '''\
"""Run coordinate ascent. Return the parameters of q by name, and the ELBO after each sweep.

The start is random. `start` may give any of the parameters, as an earlier run returns them.
"""'''

Fixed = Mapping[Axis, str]


class NumpyModule:
    """The text of the module, and the `inputs` that its `fit` takes."""

    def __init__(self, document: Document) -> None:
        self._document, self._analysis = document, document.subject.analysis
        self.names = Identifiers(document.notation, (*_RESERVED, *_BUILT_INS))
        factors = self._analysis.joint.terms.values()
        leaves = (node for terms in factors for term in terms for node in walk(term.expr) if isinstance(node, Ref))
        self.inputs = Inputs(document.notation, self.names, frozenset(r.name for r in leaves if r.role == "seen"))
        self._counts = sweep.counts(document)
        self._constants: dict[str, None] = {}
        self._written: dict[str, tuple[str, bool]] = {}
        """The shape of each array that an equation sets, and whether one sets only a part of it."""
        try:
            self.text = self._module()
        except NoArrayForm as error:
            reason = f"There is no NumPy module for {document.title!r}, because {error}."
            raise ModelError(f"{reason} `source()` gives the code that `fit` runs, which needs ppl.") from None

    def _module(self) -> str:
        method, sections = self._analysis.choices.method, self._document.sections
        if method.draws or method.collapses or method.takes_minibatches or method.presenter:
            raise NoArrayForm(
                f"it writes coordinate ascent on all of the data, and {method.name!r} as asked is not that"
            )
        by_block = {section.block: section for section in sections}
        steps = [line for block in self._analysis.blocks for line in self._block(by_block[block.name], block.split)]
        entropies = [each.right for each in sections[-1].statements("bound") if isinstance(each, Equation)][1:]
        parts = [self._document.expected_log_joint, *entropies]
        bound = [*self._named(parts), *_assigned("energy", self._writer().over(parts[0], ()))]
        bound += _assigned("entropy", self._writer().over(add(*entropies), ()))
        statements = [each for section in sections for each in section.statements("update", "forward", "back")]
        needed = sweep.prerequisites([*statements, *parts], self._document)
        functions = [line for each in needed if self._is_function(each) for line in ("", *self._function(each))]
        start = {self.names.array(e.left): e for e in self._document.start if isinstance(e.left, Sign | Ref)}
        start = {name: equation for name, equation in start.items() if name in self._written}
        first = [line for name, equation in start.items() for line in self._start(name, equation)]
        first += [f"{name} = np.zeros({s})" for name, (s, part) in self._written.items() if part and name not in start]
        checks, constants = list(self._checks()), list(self._constant_lines())
        body = [
            *_FIT.splitlines(),
            *(*self.inputs.lines(), *constants, *checks, ""),
            "rng, start, bounds = np.random.default_rng(seed), dict(start or {}), []",
            *first,
            *("if start:", f'{_INDENT}raise ValueError(f"q has no parameters {{list(start)}}.")'),
            *functions,
            *("", "def elbo():", *_indented([*bound, "return energy + entropy"]), ""),
            *("for _ in range(sweeps):", *_indented([*steps, "bounds.append(elbo())"])),
            *_assigned("return", f"dict({', '.join(f'{name}={name}' for name in start)}), np.array(bounds)", " "),
        ]
        fit = "\n".join([f"def fit({self.inputs.signature()}, sweeps=100, seed=0, start=None):", *_indented(body)])
        return _with_imports(fit, self._document.title)

    def _writer(self, order: Sequence[Axis] = (), fixed: Fixed | None = None) -> ArrayWriter:
        return ArrayWriter(self._document.notation, self.names, self._leaf, order, fixed or {})

    def _leaf(self, leaf: Expr) -> tuple[str, Sequence[Expr]]:
        """The code of the array that a leaf is an entry of, and its subscripts."""
        if isinstance(leaf, Member):
            return self.inputs.position(leaf), ()
        if isinstance(leaf, Mean):
            if not (found := sweep.as_entry(leaf, self._document)):
                raise NoArrayForm(f"{writers.inline(leaf, self._document.notation)} has no closed form")
            return (
                self._leaf(found) if isinstance(found, Sign) else (f"{self.names.expectation(found.mean)}()", found.at)
            )
        assert isinstance(leaf, Ref | Sign)
        if isinstance(leaf, Sign) or (leaf.role == "value" and leaf.name in self._analysis.joint.unknowns):
            return self.names.array(leaf) + "()" * (leaf.rebuild(()) in self._counts), leaf.at
        if leaf.role == "value" and self._analysis.graph[leaf.name].anonymous:
            self._constants[leaf.name] = None
            return self.names.array(leaf), leaf.at
        return self.inputs.read(leaf), leaf.at

    def _is_function(self, definition: Definition) -> bool:
        """Whether a definition is a count, or an expectation that is more than a parameter's other name."""
        if isinstance(definition.left, Mean):
            return not sweep.is_alias(definition)
        return definition.left.rebuild(()) in self._counts

    def _name(self, definition: Definition) -> str:
        left = definition.left
        assert isinstance(left, Mean | Sign)
        return self.names.expectation(left) if isinstance(left, Mean) else self.names.array(left)

    def _function(self, definition: Definition) -> list[str]:
        axes = sweep.axes_of(definition, self._document)
        value = _assigned("return", self._writer(axes).over(definition.right, axes), " ")
        printed = writers.inline(definition.left, self._document.notation)
        return [f"def {self._name(definition)}():  # {printed}", *_indented(value)]

    def _start(self, name: str, equation: Equation) -> list[str]:
        axes = [axis for axis in equation.left.children if isinstance(axis, Axis)]
        value = self._value(equation, self._writer(axes), whole=True)
        return _assigned(name, f'np.array(start.pop("{name}", {value}), float)')

    def _block(self, section: Section, split: Sequence[Axis]) -> list[str]:
        """A block's update. Members that share a term take turns, so that each step raises the ELBO."""
        block = self._analysis.expectation.block_of[section.variables[0].name]
        fixed, updates = {axis: self._index(axis) for axis in split}, sweep.updates(section)
        if (objective := sweep.objective(section)) and self._can_climb(block):
            return [*self._comment(updates[0]), *self._climbed(block.unknowns[0], objective), ""]
        assignments = [each if isinstance(each, Solve) else sweep.assignment(each) for each in updates]
        forward, back = sweep.recursions(section)
        lefts = {each.left.rebuild(()) for each in assignments if isinstance(each, Equation)}
        lefts |= {part.mean.rebuild(()) for each in assignments if isinstance(each, Solve) for part in each.parts}
        lacks_point = any(x.is_point and Ref(x.name) not in lefts for x in block.unknowns)
        if lacks_point or not assignments or (None in assignments and not forward):
            raise NoArrayForm(f"the update of {listed(block.variables)} ({block.family}) is not printed as formulas")
        lines, others = self._named(updates), set(self._written)
        for statement, assignment in zip(updates, assignments, strict=True):
            if assignment:
                lines += [*self._comment(statement), *self._statement(assignment, fixed)]
        lines += self._recursions(forward, back, fixed) if forward else []
        for axis, index in reversed(fixed.items()):
            lines = [f"for {index} in range({self._writer().size(axis.plate)}):", *_indented(lines)]
        if block.name in self._analysis.overshooting and any(map(block.is_in, self._analysis.bounds)):
            lines = self._damped(lines, [name for name in self._written if name not in others], assignments)
        return [*lines, ""]

    def _damped(self, update: list[str], written: list[str], statements: Iterable[Statement | None]) -> list[str]:
        """An update that may overshoot, with its step halved until the ELBO rises. The start has no ELBO to keep."""
        lefts = [each.left for each in self._document.start]
        lefts += [each.covariance for each in statements if isinstance(each, Solve)]
        parameters = {self.names.array(left) for left in lefts if isinstance(left, Sign | Ref)}
        names = [name for name in written if name in parameters]
        halved = [f"{name} = (before[{number}] + {name}) / 2" for number, name in enumerate(names)]
        return [
            "if bounds:",
            *_indented(_assigned("floor, before", f"elbo(), [{', '.join(f'np.copy({name})' for name in names)}]")),
            *update,
            "for _ in range(50 if bounds else 0):  # Halve the step while it lowers the ELBO.",
            *_indented(["if elbo() >= floor - 1e-12 * abs(floor):", f"{_INDENT}break", *halved]),
        ]

    def _can_climb(self, block: Block) -> bool:
        """Whether a block is one array of positive or of real numbers, with an objective that stays as it is."""
        support = block.unknowns[0].support
        is_open = support.low in (0, -np.inf) and support.high == np.inf and support.rank == 0
        return len(block.unknowns) == 1 and is_open and not self._analysis.reads_itself(block)

    def _climbed(self, point: Unknown, objective: Expr) -> list[str]:
        """A point with no closed form, found by SciPy's quasi-Newton method. A positive one is sought by its log."""
        name, _ = self._target(point.ref, {})
        function = self.names.claim((name, "cost"), f"cost_of_{name}")
        into, back = ("log", "np.exp") if point.support.low == 0 else ("", "")
        body = [f"nonlocal {name}", f"{name} = {back}(entries.reshape(np.shape({name})))"]
        body += _assigned("return", self._writer().over(-objective, ()), " ")
        found = f"minimize({function}, np.ravel({into}({name})), jac='3-point').x"
        return [f"def {function}(entries):", *_indented(body), "", f"{function}({found})  # sets {name}"]

    def _named(self, statements: Iterable[Statement | Expr]) -> list[str]:
        """The quantities of local bounds that some statements read. They are held while the statements run."""
        needed = sweep.prerequisites(statements, self._document)
        named = (each for each in needed if isinstance(each.left, Sign) and not self._is_function(each))
        return [line for each in named for line in (*self._comment(each), *self._statement(each, {}))]

    def _recursions(self, forward: list[Equation], back: list[Equation], fixed: Fixed) -> list[str]:
        along = sweep.chain_axis(forward)
        step, lines = self._index(along), []
        first, previous = (self.inputs.read(Ref(along.plate, role=role)) for role in ("first", "previous"))
        last, steps = self.names.last(along.plate), self.names.size(along.plate)
        tests = {FIRST: f"{first}[{step}]", LAST: f"{last}[{step}]"}
        lines.append(f"{last} = np.bincount({previous}, 1 - {first}, {steps}) == 0")
        for equations, order in ((forward, f"range({steps})"), (back, f"reversed(range({steps}))")):
            lines.append(f"for {step} in {order}:")
            test = None
            for equation in equations:
                own = tests.get(str(equation.note[0]) if equation.note else "", f"not {first}[{step}]")
                code = [*self._comment(equation), *self._statement(equation, {**fixed, along: step})]
                lines += _indented([f"if {own}:"] * (own != test) + _indented(code))
                test = own
        return lines

    def _index(self, axis: Axis) -> str:
        return self.names.claim(axis, self._document.notation.indices[axis.plate].text(), axis.plate)

    def _comment(self, statement: Statement) -> list[str]:
        bare = replace(statement, note=()) if isinstance(statement, Equation) else statement
        return [f"# {line}" for line in writers.equations_as_text([bare], self._document.notation).splitlines()]

    def _statement(self, statement: Statement, fixed: Fixed) -> list[str]:
        if isinstance(statement, Solve):
            return list(self._solve(statement, fixed))
        target, axes = self._target(statement.left, fixed)
        return _assigned(target, self._value(statement, self._writer(axes, fixed), whole="[" not in target))

    def _target(self, left: Expr, fixed: Fixed) -> tuple[str, list[Axis]]:
        """The part of an array that an equation sets, and the axes of that part."""
        assert isinstance(left, Sign | Ref)
        name, writer = self.names.array(left), self._writer((), fixed)
        axes = [at for at in left.at if isinstance(at, Axis) and at not in fixed]
        index = subscripts([":" if at in axes else writer.write(at).code for at in left.at])
        shape = writer.shape(Axis(BIT) if isinstance(at, Const) else min(at.axes) for at in left.at)
        self._written[name] = shape, bool(index) or self._written.get(name, ("", False))[1]
        return name + index, axes

    def _value(self, equation: Equation, writer: ArrayWriter, whole: bool) -> str:
        """The right side. A proportionality is normalised in logs, so that nothing overflows."""
        axes = writer.order
        if not equation.normalised:
            return writer.over(equation.right, axes) if whole else writer.write(equation.right).aligned(axes).code
        factors = factors_of(equation.right)
        logs = add(*(f.children[0] if isinstance(f, Apply) and f.function == "exp" else log(f) for f in factors))
        states = tuple(map(axes.index, equation.normalised))
        return f"softmax({writer.over(logs, axes)}, axis={states if len(states) > 1 else states[0]})"

    def _solve(self, system: Solve, fixed: Fixed) -> Iterator[str]:
        writer, parts = self._writer((), fixed), system.parts
        members = tuple(axis for axis in system.mean.at if isinstance(axis, Axis) and axis not in fixed)

        def shared(axes: tuple[Axis, ...], entry: Expr) -> str:
            return writer.write(entry).aligned((*members, *axes)).code

        pairs = {(parts.index(pair.first), parts.index(pair.second)): pair for pair in system.pairs}
        precisions = [
            f"{at}: {shared(p.first.axes + p.columns, p.precision)}" for at, p in pairs.items() if p.precision
        ]
        potentials = [shared(part.axes, part.potential) for part in parts]
        sizes = ([writer.size(axis.plate) for axis in part.axes] for part in parts)
        shapes = [f"({', '.join(each)}{',' * (len(each) == 1)})" for each in sizes]
        points = [number for number, part in enumerate(parts) if part.mean == part.variable]
        arguments = f"{{{', '.join(precisions)}}}, [{', '.join(potentials)}], [{', '.join(shapes)}]"
        yield from _assigned("solved", f"solve({arguments}{f', points={points}' * bool(points)})")
        # Broadcasting keeps the axes that follow the first one along which the precision varies.
        kept = members[min((members.index(a) for a in members if a in system.precision.at), default=len(members)) :]
        picks = ["0" if axis not in system.precision.at else ":" for axis in kept]
        varying = tuple(axis for axis in kept if axis in system.precision.at)
        results: list[tuple[Expr, ArrayCode]] = [
            (part.mean, ArrayCode(f"solved[0][{n}]", members + part.axes)) for n, part in enumerate(parts)
        ]
        for (i, j), pair in pairs.items():
            if pair.covariance:
                code = f"solved[1][{i}][{j}]{subscripts(picks)}"
                results.append((pair.covariance, ArrayCode(code, varying + pair.first.axes + pair.columns)))
        for left, value in results:
            target, axes = self._target(left, fixed)
            yield f"{target} = {value.aligned(axes).code}"
        if size := " + ".join(f"int(np.prod({shape}))" for n, shape in enumerate(shapes) if n not in points):
            target, _ = self._target(system.covariance, fixed)
            name, whole = (
                self.names.array(system.covariance),
                map(writer.size, (min(a.axes).plate for a in system.covariance.at)),
            )
            self._written[name] = f"({', '.join([*whole, size, size])})", self._written[name][1]
            yield f"{target} = solved[2]{subscripts(picks)}"

    def _checks(self) -> Iterator[str]:
        """The equations leave out terms that the data rules out, so other data must rule them out too."""
        for zero in self._document.ruled_out:
            yield f"if np.any({self._writer().write(zero).code}):"
            message = f"These updates need {writers.inline(zero, self._document.notation)} to be 0 everywhere."
            yield f"{_INDENT}raise ValueError({message!r})"

    def _constant_lines(self) -> Iterator[str]:
        """The arrays that the model itself holds, and the priors' numbers if they have symbols."""
        graph, numbers = self._analysis.graph, self._document.subject.numbers
        for name in list(self._constants):
            if name in numbers:
                value = self._writer(graph[name].axes).over(numbers[name], graph[name].axes)
            else:
                value = f"np.array({np.asarray(graph[name].value, float).tolist()})"
            yield from _assigned(self.names.array(Ref(name)), value)


def _with_imports(fit: str, title: str) -> str:
    """The whole module: what the function `fit` calls, and then the function."""

    def used(names: Iterable[str], code: str) -> list[str]:
        return [name for name in names if re.search(rf"(?<![\w.]){name}\b", re.sub("#.*", "", code))]

    helpers = list(dict.fromkeys(HELPERS[name].replace("{nodes}", str(HERMITE_NODES)) for name in used(HELPERS, fit)))
    special = sorted(used(SCIPY, "\n".join([fit, *helpers])))
    head = ['"""Mean-field variational inference by coordinate ascent."""', "", f"# The model: {printable(title)}", ""]
    head += ["import numpy as np", *["from scipy.optimize import minimize"] * bool(used(["minimize"], fit))]
    head += [*[f"from scipy.special import {', '.join(special)}"] * bool(special)]
    return "\n\n\n".join(["\n".join(head), *helpers, fit]) + "\n"


def _assigned(target: str, value: str, relation: str = " = ") -> list[str]:
    """An assignment. A long one goes in brackets, and breaks where it is least deeply nested."""
    if len(line := target + relation + value) <= _WIDTH:
        return [line]
    pieces, depth = [], 0
    for part in re.split(r"(?= [-+*/] )|(?<=,)(?= )", value):
        cost = 3 * depth + (0 if part[1:3] in ("+ ", "- ") else 2 if part[1:3] in ("* ", "/ ") else -1)
        pieces.append(typeset.Piece("", part, len(part), depth=cost))
        depth += sum(map(part.count, "([{")) - sum(map(part.count, ")]}"))
    lines = typeset.lines(typeset.Math(tuple(pieces)), _WIDTH - len(_INDENT), lambda piece: piece.width)
    return [f"{target}{relation}(", *_indented(line.text.strip() for line in lines), ")"]


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line if line else line for line in lines]
