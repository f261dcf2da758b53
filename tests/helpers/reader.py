"""A reader of printed mathematics. It parses the text of an equation, and evaluates it by loops that count from 1.

It shares with the printer only the table of which symbol is which array. So it finds an index that is lost, left free
or counted from 0, a transpose that is wrong, and a bracket that is missing.
"""

import operator
import re
from dataclasses import dataclass

import numpy as np
from helpers.printed import Loops, key
from scipy import special

from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Ref
from ppl.ir.plates import BIT
from ppl.ir.rewrite import walk
from ppl.ir.variational import Mean
from ppl.render.derivation import writers
from ppl.render.derivation.document import CONSTANT, Call, Equation, Sign, sides
from ppl.render.derivation.formulas import Printer
from ppl.render.derivation.notation import role_sign, written

RELATIONS = {"=": operator.eq, "≠": operator.ne, "<": operator.lt, "≤": operator.le, ">": operator.gt}
RELATIONS |= {"≥": operator.ge, "∉": lambda a, b: a not in b}
CALLS = {"log Γ": special.gammaln, "ψ": special.digamma, "exp": np.exp, "log": FUNCTIONS["log"], "tr": np.trace}
CALLS |= {"log sigmoid": special.log_expit, "log Φ": special.log_ndtr, "Φ": special.ndtr, "max": max, "min": min}
CALLS |= {"(log Φ)′": FUNCTIONS["normal_hazard"], "diag": np.diagflat}
CALLS |= {name: lambda j, f=FUNCTIONS[f"hermite_{name}"]: f(int(j) - 1) for name in ("node", "weight")}
CALLS |= {name: f for name, f in FUNCTIONS.items() if name not in CALLS and name != "pi"}
HALVES = {"log Γ": FUNCTIONS["multilgamma"], "ψ": FUNCTIONS["multidigamma"]}
RAISED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


@dataclass
class Sizeless:
    """A multiple of I or of 𝟏, which takes its size from what it meets."""

    is_matrix: bool
    scale: float = 1.0

    def of(self, size):
        return self.scale * (np.eye(size) if self.is_matrix else np.ones((size, 1)))


def plus(a, b):
    if np.isscalar(b) and b == 0:  # as an empty sum is, whatever its shape
        return a
    if isinstance(a, Sizeless) and isinstance(b, Sizeless):
        return Sizeless(a.is_matrix, a.scale + b.scale)
    a, b = (x.of(len(np.atleast_1d(other))) if isinstance(x, Sizeless) else x for x, other in ((a, b), (b, a)))
    assert np.size(a) == np.size(b) == 1 or np.shape(a) == np.shape(b) or np.ndim(a) == a == 0, "shapes differ"
    return a + b


def times(a, b):
    if isinstance(a, Sizeless):
        return times(b, a) if np.ndim(b) == 0 else times(a.of(len(b)), b)
    if isinstance(b, Sizeless):
        return Sizeless(b.is_matrix, a * b.scale) if np.ndim(a) == 0 else times(a, b.of(a.shape[1]))
    found = a * b if 1 in (np.size(a), np.size(b)) else a @ b
    return np.ravel(found)[0] if np.size(found) == 1 else found


class World(Loops):
    """Arbitrary values for all arrays. An expectation is the average over two arbitrary values of each unknown."""

    def __init__(self, problem, document):
        super().__init__(problem, {})
        self.notation, self.rng, self.symbols, self.draws = document.notation, np.random.default_rng(0), {}, ({}, {})
        for name, unknown in self.analysis.joint.unknowns.items():
            is_matrix, states = name in self.notation.algebra.symmetric, unknown.is_selector and (unknown.states or BIT)
            for draw in self.draws:
                plates = [axis.plate for axis in unknown.axes]
                draw[name] = self.arbitrary(plates, is_matrix) * 0.8
                draw[name] = draw[name] if states is False else (draw[name] * 1e4).astype(int) % self.data.size(states)
        for name in (name for name, unknown in self.analysis.joint.unknowns.items() if unknown.is_point):
            self.draws[1][name] = self.draws[0][name]
        self.values, self.plates = self.draws[0], set(self.notation.graph.plates)
        for node in (
            n for s in document.printed for each in s.statements() for side in sides(each) for n in walk(side)
        ):
            self.plates |= {axis.plate for axis in node.axes}
            if isinstance(node, Ref) and node.role in ("value", "given", "seen", "needed", "weight"):
                self.note_variable(node)
            elif isinstance(node, Sign) and not node.whole and key(node) not in self.tables:
                plates = list(map(self.plate_of, node.at))
                self.tables[key(node)] = self.arbitrary(plates, node.symmetric)
                self.symbols[self.notation.sign(node, [], False).text] = Sign(node.letter, node.owners), plates

    def arbitrary(self, plates, is_symmetric):
        array = self.rng.uniform(0.1, 0.3, [self.data.size(plate) for plate in plates])
        return (array + array.swapaxes(-1, -2)) / 4 + np.eye(array.shape[-1]) if is_symmetric else array + 0.5

    def plate_of(self, at):
        if isinstance(at, Ref):
            graph = self.notation.graph
            return {"previous": at.name}.get(at.role) or (
                graph.plates[at.name].within if at.role == "parent" else graph[at.name].ranges_over or BIT
            )
        return getattr(at, "plate", BIT)

    def note_variable(self, ref):
        variable, whole = self.notation.graph.variables.get(ref.name), ref.rebuild(())
        plates = [ref.name] if ref.role == "weight" else [axis.plate for axis in variable.axes]
        plates = [axis.plate for axis in variable.batch_axes] if ref.role == "needed" else plates
        if sign := role_sign(ref):
            self.symbols[self.notation.sign(sign, [], False).text] = whole, plates
            return
        text = written(self.notation.variables[ref.name]).text
        self.symbols[text + "_obs" * (ref.role == "given")] = whole, plates
        if ref.role == "given":
            self.symbols[f"{text}_all"] = Ref(ref.name, role="all"), plates

    def __call__(self, expr, at):
        return self.mean(lambda: self(expr.body, at)) if isinstance(expr, Mean) else super().__call__(expr, at)

    def mean(self, value):
        outer, found = self.values, 0
        for draw in self.draws:
            self.values = draw
            found = plus(found, times(0.5, value()))
        self.values = outer
        return found

    def whole(self, leaf):
        """The array of a symbol, in which a member is counted from 1."""
        if isinstance(leaf, Sign):
            return self.tables[key(leaf)]
        if leaf.role == "all":
            seen, given = (self.whole(Ref(leaf.name, role=role)) for role in ("seen", "given"))
            return np.where(seen, given, self.whole(Ref(leaf.name)))
        array = self.values[leaf.name] if leaf.role == "value" and leaf.name in self.values else self.data.array(leaf)
        plate = self.notation.graph[leaf.name].ranges_over if leaf.role in ("value", "given") else None
        return np.asarray(array) + bool(plate and plate not in self.notation.from_zero)

    def lineage(self, plate):
        parent = plate in self.notation.graph.plates and self.notation.graph.plates[plate].within
        return [*self.lineage(parent), plate] if parent else [plate]

    def rows(self, plate, above):
        """The codes of a plate's members under these ancestors."""
        if not above:
            return np.arange(self.data.size(plate))
        parent = self.lineage(plate)[-2]
        return np.flatnonzero(self.data.parents(plate) == self.code(parent, above))

    def code(self, plate, numbers):
        rows = self.rows(plate, numbers[:-1])
        if numbers[-1] is None:
            return rows
        position = int(numbers[-1]) - (plate not in self.notation.from_zero)
        assert position >= 0, "an index is counted from 0"
        return rows[position]

    def entry(self, symbol, numbers):
        """A number, a column or a matrix. A dot, or a subscript that is left off the end, stands for a whole axis."""
        (leaf, plates), numbers = self.symbols[symbol], list(numbers)
        array, place = self.whole(leaf), 0
        for plate in plates:
            depth = len(self.lineage(plate))
            own, numbers = [*numbers, *[None] * depth][:depth], numbers[depth:]
            codes = self.code(plate, own) if None not in own[:-1] else np.arange(self.data.size(plate))
            array, place = np.take(array, codes, place), place + np.ndim(codes)
        assert not numbers, "too many subscripts"
        return array[:, None] if np.ndim(array) == 1 else array


class Reader:
    """Recursive descent. Each rule gives a function of the indices, which is a dict from letters to numbers."""

    def __init__(self, text, world):
        self.text, self.world, notation = text, world, world.notation
        self.plates = {
            written(letter).text: plate for plate, letter in reversed(notation.indices.items()) if plate in world.plates
        }
        self.sizes = {size.text: plate for plate, size in notation.sizes.items() if plate}
        self.lengths = {size.text: plate for plate, size in notation.lengths.items()}
        self.value = self.sum()
        assert not self.text, self.text

    def take(self, pattern):
        found = re.match(pattern, self.text)
        self.text = self.text[found.end() :] if found else self.text
        return found and found[0]

    def one_of(self, words, after=""):
        choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        return choices and self.take(f"(?:{choices})(?![A-Za-z_₀-₉\u0303]){after}")

    def closed(self, rule, end):
        found = rule()
        assert self.take(re.escape(end)), f"no {end} at {self.text}"
        return found

    def several(self, rule, separator=", ?"):
        found = [rule()]
        while self.take(separator):
            found.append(rule())
        return found

    def sum(self):
        terms = [(-1 if self.take("−") else 1, self.product())]
        while sign := self.take(" [+−] "):
            terms.append((-1 if "−" in sign else 1, self.product()))
        return lambda at: _added(times(sign, term(at)) for sign, term in terms)

    def product(self):
        value = self.factor()
        while joint := self.take(r" ∘ |/| (?![+−=≠<≤>≥∉] |if |else )"):
            combine = {" ∘ ": np.multiply, "/": lambda a, b: times(a, 1 / b)}.get(joint, times)
            value = _combined(combine, value, self.factor())
        return value

    def factor(self):
        if self.take("∑_"):
            return self.summation()
        value = self.atom()
        while mark := self.take(r"ᵀ|⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+|\^½|\^-?[\d.]+|\["):
            if mark == "[":
                value = self.picked(value, self.closed(lambda: self.several(self.subscript), "]"))
            elif mark == "ᵀ":
                value = lambda at, base=value: np.transpose(base(at))  # noqa: E731
            else:
                exponent = float(mark.translate(RAISED).replace("^", "").replace("½", "0.5"))
                value = lambda at, base=value, exponent=exponent: _raised(base(at), exponent)  # noqa: E731
        return value

    def picked(self, value, subscripts):
        return lambda at: np.atleast_2d(value(at))[(*(int(each(at)) - 1 for each in subscripts), 0)[:2]]

    def summation(self):
        source = self.text
        if self.take("{"):
            listed = re.match(r"[^ :}]+", self.text)[0]
            self.take(re.escape(listed) + "(: |(?=}))")
            conditions = [] if self.text[0] == "}" else self.several(self.condition, ", ")
            self.closed(tuple, "} ")
        else:
            listed, conditions = self.take(". ")[0], []
        body = self.product()

        def each(letters, at):
            if not letters:
                yield from [body(at)] if all(condition(at) for condition in conditions) else []
                return
            plate = self.plates[letters[0].rstrip("′")]
            above = [
                [n for a, n in at.items() if self.plates[a.rstrip("′")] == p][-1]
                for p in self.world.lineage(plate)[:-1]
            ]
            # The entries that a ragged row is read at tell whose row it is.
            if beside := above and re.search(rf"(?<=[\[,])(\w′*),{letters[0]}[],−]", source):
                above[-1] = at[beside[1]]
            assert letters[0] not in at, "a summed index hides another"
            for number in range(len(self.world.rows(plate, above))):
                yield from each(letters[1:], at | {letters[0]: number + (plate not in self.world.notation.from_zero)})

        return lambda at: _added(each(listed.split(","), at))

    def condition(self):
        def side():
            if end := re.match(r"\{|\((?=[^()]*,[^()]*\))", self.text):
                self.take(".")
                parts = self.closed(lambda: self.several(self.subscript, ","), "}" if end[0] == "{" else ")")
                return lambda at: [part(at) for part in parts]
            parts = self.several(self.subscript, ",(?! )")
            return parts[0] if len(parts) == 1 else lambda at: [part(at) for part in parts]

        left, relation, right = side(), RELATIONS[self.take(" . ").strip()], side()
        return lambda at: float(relation(left(at), right(at)))

    def subscript(self):
        if self.take("·"):
            return lambda at: None
        for plate in self.world.notation.graph.plates.values():
            if (label := self.one_of(map(str, plate.labels or ()), r"(?=[],:} ])")) and label not in self.plates:
                number = list(map(str, plate.labels)).index(label) + 1
                return lambda at, number=number: number
            self.text = (label or "") + self.text
        value = self.sum()
        return (lambda at: max(value(at) - 1, 1)) if self.take("−1") else value

    def atom(self):
        if self.take(r"1\["):
            return self.closed(self.condition, "]")
        if number := self.take(r"½|[0-9.]+(e-?\d+)?"):
            return lambda at: float(number.replace("½", "0.5"))
        if name := self.one_of(["E", "Var", "Cov"], r"(?=\[)"):
            self.take(".")
            x, *others = self.closed(lambda: self.several(self.sum), "]")
            return self.expectation(x, None if name == "E" else [x, *others][-1])
        if self.take(r"log\|"):
            matrix = self.closed(self.sum, "|")
            return lambda at: np.linalg.slogdet(np.atleast_2d(matrix(at)))[1]
        if self.take("diag_"):
            letter = self.take(r"[^(]+\(")[:-1]
            entry, size = self.closed(self.sum, ")"), self.world.data.size(self.plates[letter.rstrip("′")])
            return lambda at: np.diag([entry(at | {letter: number + 1}) for number in range(size)])
        if name := self.one_of(HALVES, r"(?=\[[^],]*\]\()"):
            size, x = (self.take(".") and self.closed(self.sum, end) for end in "])")
            return lambda at: HALVES[name](x(at), size(at))
        if name := self.one_of(CALLS, "(?=[({])"):
            end = {"(": ")", "{": "}"}[self.take(".")]
            arguments = self.closed(lambda: self.several(self.sum), end)
            return lambda at: CALLS[name](*(np.atleast_2d(x(at)) if name == "tr" else x(at) for x in arguments))
        if self.take("log "):
            x = self.factor()
            return lambda at: FUNCTIONS["log"](x(at))
        if self.take(r"\("):
            x = self.sum()
            if self.take(" if "):
                condition = self.closed(
                    self.condition if re.match(r"[^()]* [<≤=>≥≠] ", self.text) else self.sum, " else "
                )
                other = self.closed(self.sum, ")")
                return lambda at: x(at) if condition(at) else other(at)
            return self.closed(lambda: x, ")")
        return self.named()

    def named(self):
        world = self.world
        known = [*world.symbols, *self.plates, *self.sizes, *self.lengths, "I", "𝐈", "𝟏", "π", "const"]
        name = self.one_of(known, "′*")
        assert name, f"nothing is known at {self.text}"
        if name.rstrip("′") in self.plates:
            return lambda at: at[name]
        if self.text[:1] == "[" and (name in world.symbols or name in self.lengths):
            self.take(".")
            subscripts = self.closed(lambda: self.several(self.subscript), "]")
            if name in self.lengths:
                return lambda at: world.data.weights(plate := self.lengths[name])[
                    world.rows(plate, [s(at) for s in subscripts])
                ].sum()
            return lambda at: world.entry(name, [each(at) for each in subscripts])
        if name in self.sizes:
            return lambda at: world.data.size(self.sizes[name])
        if name in world.symbols and not (name == "π" and world.symbols[name][1] and self.text[:1] == ")"):
            return lambda at: world.entry(name, [])
        return lambda at: {"π": np.pi, "const": 0.0}.get(name, Sizeless(name != "𝟏"))

    def expectation(self, x, y):
        def centred(value, at):
            return plus(value(at), -self.world.mean(lambda: value(at)))

        if y is None:
            return lambda at: self.world.mean(lambda: x(at))
        return lambda at: self.world.mean(lambda: times(centred(x, at), np.transpose(centred(y, at))))


def _combined(combine, left, right):
    return lambda at: combine(left(at), right(at))


def _added(values):
    found = 0
    for value in values:
        found = value if np.ndim(found) == 0 and not isinstance(found, Sizeless) and found == 0 else plus(found, value)
    return found


def _raised(base, exponent):
    return np.linalg.inv(base) if np.ndim(base) == 2 and exponent == -1 else np.float64(base) ** exponent


def check_text(problem, document, most=6):
    """Each printed equation says what its expression does, at some values of its indices. Gives how many were read."""
    world, read = World(problem, document), 0
    for equation in (each for section in document.printed[1:] for each in section.statements()):
        if not isinstance(equation, Equation) or _has_no_value(equation.right):
            continue
        row, free = writers.row_of(equation, document.notation), sorted(equation.left.axes | equation.right.axes)
        assert equation.right.axes <= equation.left.axes, f"an index is left free in {row.left.text}"
        scope, shown = Printer(document.notation).opening(free)[0].scope, [a for a in free if a not in row.hidden]
        for expr, text in ((equation.left, row.left.text), (equation.right, row.right.text[3:])):
            if _has_no_value(expr):
                continue
            value, entries = Reader(text, world).value, list(world.entries(shown))
            for at in entries[:: len(entries) // most + 1]:
                numbers = {index.text: _number(world, part, at) for part, index in scope.items() if part.axes <= {*at}}
                with np.errstate(all="ignore"):
                    found, expected = value(numbers), world.array(expr, row.hidden, at)
                found = found.of(len(expected)) if isinstance(found, Sizeless) else found
                assert np.size(found) == expected.size or np.ndim(found) == found == 0, text
                assert np.allclose(np.ravel(found), expected.ravel(), 1e-6, 1e-7, equal_nan=True), text
        read += 1
    return read


def _has_no_value(expr):
    """Whether an expression names a density or a stacked matrix, which has no entries of its own."""
    return any((isinstance(n, Call) and n != CONSTANT) or (isinstance(n, Sign) and n.whole) for n in walk(expr))


def _number(world, part, at):
    """An index as the page counts it: from 1, and within its parent."""
    plate, code = world.plate_of(part), int(world(part, at))
    if len(world.lineage(plate)) > 1:
        code = (world.data.parents(plate)[:code] == world.data.parents(plate)[code]).sum()
    return code + (plate not in world.notation.from_zero)
