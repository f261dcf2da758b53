"""Changes of the Gaussian variables that leave every sum of them as it was. Only their priors can tell.

In a[i] + u[i] @ v[j] + mu, a constant can pass from `a` to `mu`, a constant vector from `v` to `a` by way of `u`, and
any linear map from `u` to `v`. Coordinate ascent crawls along these directions, since each moves two blocks at once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.distributions import Normal
from ppl.ir.nodes import Apply, Axis, Expr, Pow, Ref
from ppl.ir.rewrite import substitute
from ppl.ir.variational import Residual


@dataclass(frozen=True)
class Monomial:
    """Real unknowns, times what is known."""

    refs: tuple[Ref, ...]
    known: Term

    @staticmethod
    def of(term: Term, expander: Expander) -> Monomial | None:
        atoms = list(filter(expander.mentions_unknown, term.atoms))
        refs = tuple(atom for atom in atoms if isinstance(atom, Ref) and expander.unknowns[atom.name].is_real)
        return Monomial(refs, term.without(refs)) if refs and len(refs) == len(atoms) else None

    @property
    def inner(self) -> Axis | None:
        """The axis that a product of two vectors is summed over, if nothing else depends on it."""
        if len(self.refs) != 2 or len(self.known.summed) != 1 or self.refs[0].name == self.refs[1].name:
            return None
        (axis,) = self.known.summed
        in_both = all(ref.at.count(axis) == 1 == sum(axis in at.axes for at in ref.at) for ref in self.refs)
        return axis if in_both and not any(axis in atom.axes for atom in self.known.atoms) else None

    def picks(self, ref: Ref) -> tuple[Expr, ...]:
        return tuple(at for at in ref.at if at not in self.known.summed)

    def ratio(self, other: Monomial) -> float | None:
        is_alike = self.known.atoms == other.known.atoms
        return self.known.coefficient / other.known.coefficient if is_alike else None


def predictors(joint: LogJoint, name: str) -> Iterator[list[Monomial]]:
    """The sums of unknowns in a variable's arguments, inside any link."""
    for distribution in joint.graph[name].distributions:
        for argument in distribution.arguments.values():
            yield from _sums(joint.graph.inline(argument), joint.expander)


def _sums(expr: Expr, expander: Expander) -> Iterator[list[Monomial]]:
    terms = expander.expand(expr)
    for link in (atom for term in terms for atom in term.atoms if isinstance(atom, Apply | Pow)):
        yield from (
            found for child in link.children if expander.mentions_unknown(child) for found in _sums(child, expander)
        )
    yield [monomial for term in terms if (monomial := Monomial.of(term, expander))]


@dataclass(frozen=True)
class Prior:
    """A variable's normal prior. Its expected sums are over all axes but the components'."""

    name: str
    precision: Expr
    count: Expr
    residual: Expr
    square: Expr
    """The sum of the residuals' outer products."""


@dataclass(frozen=True)
class Shift:
    """Add c to each variable that is `raised`, and take `ratio` times c, or c @ `through`, from the `lowered`."""

    raised: tuple[str, ...]
    lowered: str
    ratio: float
    priors: tuple[Prior | None, Prior | None]
    """The priors of the last variable raised, which alone notices, and of the one lowered."""
    axis: Axis | None = None
    through: tuple[str, Expr, Expr] | None = None
    """A variable, and the sums of its products with the lowered one's residual and with itself."""


@dataclass(frozen=True)
class Rotation:
    """Map the variables of one side along an axis, and those of the other by the inverse transpose."""

    axis: Axis
    sides: tuple[tuple[Prior, ...], ...]


class SymmetryFinder:
    """The search of a log joint for shifts and rotations that change only its priors."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.joint, self.block_of = analysis, analysis.joint, analysis.expectation.block_of
        self.sums = [found for name in self.joint.terms for found in predictors(self.joint, name)]
        uses = Counter(ref.name for found in self.sums for monomial in found for ref in monomial.refs)
        readers = Counter(name for child in self.joint.terms for name in self._read_by(child))
        gaussians = (block for block in analysis.blocks if block.changes_of_variables and not block.split)
        latent = (name for block in gaussians for name in block.variables if self.joint.graph[name].kind != "observed")
        self.movable = {name for name in latent if uses[name] == readers[name] == 1}

    def symmetries(self) -> tuple[list[Shift], list[Rotation]]:
        sums = [[each for each in found if self.movable >= {ref.name for ref in each.refs}] for found in self.sums]
        pairs = (pair for found in sums for pair in permutations(found, 2) if len(pair[1].refs) == 1)
        shifts = [shift for pair in pairs if not pair[1].known.summed and (shift := self._shift(*pair))]
        return shifts, [found for each in sums for monomial in each if (found := self._rotation(monomial))]

    def _read_by(self, name: str) -> frozenset[str]:
        return self.joint.graph.inline(self.joint.graph[name].log_density()).names - {name}

    def _normal(self, name: str) -> Normal | None:
        prior = self.joint.unknowns[name].prior
        entries = prior and not self.joint.graph[name].first and (prior.entries() or prior)
        return entries if isinstance(entries, Normal) else None

    def _mean(self, term: Term) -> Expr:
        return sum_of(collect(self.analysis.expectation.of(term), term.expr.axes))

    def _summed(self, name: str, axis: Axis | None, *factors: Expr) -> Expr:
        rows = tuple(other for other in self.joint.unknowns[name].axes if other != axis)
        weights = weights_of(rows, self.joint.graph, self.joint.weighted | self.joint.unused)
        return self._mean(Term.of(*weights, *map(Residual, factors)).over(rows))

    def _residual(self, name: str) -> Expr:
        normal = self._normal(name)
        assert normal
        return self.joint.expander.normal_form(self.joint.unknowns[name].ref - self.joint.graph.inline(normal.mean))

    def _prior(self, name: str, axis: Axis | None) -> Prior | None:
        if not (normal := self._normal(name)) or not normal.precision.axes <= {axis}:
            return None
        precision, residual = (
            self.joint.expander.expand(self.joint.graph.inline(normal.precision)),
            self._residual(name),
        )
        if any(atom.names & self.block_of[name].anchored for term in precision for atom in term.atoms):
            return None
        products = ((), (residual,), (residual, _second(residual, axis)))
        sums = (self._summed(name, axis, *factors) for factors in products)
        return Prior(name, sum_of(map(Term.of, map(self._mean, precision))), *sums)

    def _centres(self, name: str, axis: Axis | None) -> tuple[str, ...]:
        """The variable, its prior mean if that is a variable with the same components, and so on."""
        for monomial in next(predictors(self.joint, name), []) if self._normal(name) else []:
            (ref, *others), is_plain = monomial.refs, monomial.known == Term()
            if is_plain and not others and ref.name in self.movable and (axis is None or axis in ref.at):
                return name, *self._centres(ref.name, axis)
        return (name,)

    def _shift(self, giver: Monomial, taker: Monomial) -> Shift | None:
        (lowered,), ratio = taker.refs, giver.ratio(taker)
        if ratio is None:
            return None
        block, own = self.block_of[lowered.name], self._prior(lowered.name, None)
        if own is None and (prior := self.joint.unknowns[lowered.name].prior) and prior.is_proper:
            return None
        if len(giver.refs) == 1 and not giver.known.summed and giver.refs[0].at and not lowered.at:
            raised = self._centres(giver.refs[0].name, None)
            top = self.block_of[raised[0]] is not block and self._prior(raised[-1], None)
            return Shift(raised, lowered.name, ratio, (top, own)) if top else None
        for vector, other in permutations(giver.refs) if own and self._is_rotatable(giver) else ():
            if self.block_of[vector.name] is block and giver.picks(vector) == lowered.at:
                axis, through = Axis(giver.known.summed[0].plate), self.joint.unknowns[vector.name].ref
                raised = self._centres(other.name, axis)
                products = ((self._residual(lowered.name), through), (through, _second(through, axis)))
                cross, square = (self._summed(lowered.name, axis, *factors) for factors in products)
                if top := self._prior(raised[-1], axis):
                    return Shift(raised, lowered.name, ratio, (top, own), axis, (vector.name, cross, square))
        return None

    def _is_rotatable(self, monomial: Monomial) -> bool:
        if not (inner := monomial.inner) or len({self.block_of[ref.name].name for ref in monomial.refs}) < 2:
            return False
        return all(self.block_of[ref.name].dense_axes(ref.name) == [Axis(inner.plate)] for ref in monomial.refs)

    def _rotation(self, monomial: Monomial) -> Rotation | None:
        if not self._is_rotatable(monomial):
            return None
        axis = Axis(monomial.known.summed[0].plate)
        sides = [[self._prior(name, axis) for name in self._centres(ref.name, axis)] for ref in monomial.refs]
        found = [tuple(filter(None, side)) for side in sides]
        names = [prior.name for side in found for prior in side]
        is_alone = {
            name: self.block_of[name].dense_axes(name) == [] and len(self.block_of[name].unknowns) == 1
            for name in names
        }
        is_whole = all(self.block_of[name].dense_axes(name) == [axis] or is_alone[name] for name in names)
        return Rotation(axis, tuple(found)) if is_whole and len(names) == sum(map(len, sides)) else None


def twin(axis: Axis) -> Axis:
    return Axis(axis.plate, 1)


def _second(expr: Expr, axis: Axis | None) -> Expr:
    return substitute(expr, {axis: twin(axis)}) if axis else expr
