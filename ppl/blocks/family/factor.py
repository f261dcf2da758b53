"""A posterior in a declared exponential family. Every formula comes from the distribution's own class."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppl.blocks.base.factor import Factor, Improper, Natural, Tilter
from ppl.blocks.base.marginals import FamilyMarginal, Marginal, Point, Symbolic
from ppl.distributions import Family
from ppl.distributions.constraints import Constraint
from ppl.distributions.transforms import constrain, unconstrain
from ppl.errors import ModelError
from ppl.ir.nodes import ZERO, Expr, Ref
from ppl.ir.statistics import ENTROPY, Statistic
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact


@dataclass(frozen=True)
class _Formulas:
    symbolic: Symbolic
    statistics: dict[str, Expr]
    ranks: dict[str, int]
    """How many event axes each statistic has."""
    expectations: dict[str, Expr]
    entropy: Expr


@cache
def _formulas(kind: type[Family], batch_rank: int) -> _Formulas:
    symbolic = Symbolic.of(kind, batch_rank)
    family = symbolic.distribution
    assert isinstance(family, Family)
    statistics = family.statistics(symbolic.x)
    ranks = {key: len(statistic.axes) - batch_rank for key, statistic in statistics.items()}
    arrays = {key: Ref(key, symbolic.batch_axes + family.event[:rank]) for key, rank in ranks.items()}
    entropy = family.entropy(symbolic.x, arrays)
    if "x" in entropy.names - arrays.keys():
        raise ModelError(f"The log density of {kind.__name__} must hold each statistic just as `statistics` writes it.")
    return _Formulas(symbolic, statistics, ranks, family.expectations(), entropy)


@cache
def _parameters(kind: type[Family], batch_rank: int, present: tuple[str, ...]) -> dict[str, Expr]:
    """The usual parameters, when only these statistics have coefficients."""
    formulas = _formulas(kind, batch_rank)
    family, axes = formulas.symbolic.distribution, formulas.symbolic.batch_axes
    assert isinstance(family, Family)
    arrays = {key: Ref(key, axes + family.event[: formulas.ranks[key]]) for key in present}
    return family.from_natural(dict.fromkeys(formulas.ranks, ZERO) | arrays)


@dataclass(frozen=True, kw_only=True)
class FamilyFactor(Factor):
    """A posterior in a declared family. Its arrays are the usual parameters, or else "x", the value of a point."""

    name: str
    kind: type[Family]
    event: int = 1
    """The length of each event axis."""
    flat: bool = False
    """Whether the prior is improper, so that only the data can make the posterior proper."""

    @property
    def formulas(self) -> _Formulas:
        return _formulas(self.kind, len(self.shape))

    @property
    def is_point(self) -> bool:
        return "x" in self.arrays

    def _evaluate(self, formula: Expr, rank: int, arrays: Mapping[str, Array]) -> Array:
        """What many members share, such as a rate, is worked out once."""
        shared = {name: compact(array, len(self.shape)) for name, array in arrays.items()}
        return self.formulas.symbolic.evaluate(formula, rank, shared, (*self.shape, self.event))

    def updated(self, natural: Natural) -> FamilyFactor:
        coefficients = {
            key: spread_to(natural[Statistic(key)], self.shape + (self.event,) * rank)
            for key, rank in self.formulas.ranks.items()
            if Statistic(key) in natural
        }
        formulas, parameters = _parameters(self.kind, len(self.shape), tuple(coefficients)), {}
        for name, parameter in self.kind.parameters().items():
            try:
                value = self._evaluate(formulas[name], parameter.constraint.rank, coefficients)
            except np.linalg.LinAlgError:
                raise Improper([self.name]) from None
            if self.flat and not parameter.constraint.holds(value).all():
                raise Improper([self.name])
            parameters[name] = value
        return self.having(**parameters)

    def compute(self, statistic: Statistic) -> Array:
        if statistic == ENTROPY:
            if self.is_point:
                return np.zeros(self.shape)
            means = {
                key: self.expect(Statistic(key)) for key in self.formulas.ranks if key in self.formulas.entropy.names
            }
            return self._evaluate(self.formulas.entropy, 0, {**self.arrays, **means})
        (key,) = statistic
        if key not in self.formulas.ranks:  # the base measure, which the entropy leaves out too
            return np.zeros(self.shape)
        table = self.formulas.statistics if self.is_point else self.formulas.expectations
        return self._evaluate(table[key], self.formulas.ranks[key], self.arrays)

    def at(self, values: Mapping[str, Array]) -> FamilyFactor:
        return self.having(x=spread_to(values[self.name], self.shape + (self.event,) * self.kind.support.rank))

    def without(self, names: Collection[str]) -> FamilyFactor:
        return self.at({self.name: np.ones(())})

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        repeated = {name: np.broadcast_to(array, (n, *array.shape)) for name, array in self.arrays.items()}
        if self.is_point:
            return {self.name: repeated["x"]}
        try:
            return {self.name: self.kind.draw(rng, *(repeated[name] for name in self.kind.parameters()))}
        except ValueError:  # NumPy refuses a parameter out of range, as tempering can make a shape.
            raise Improper([self.name]) from None

    def marginal(self, name: str) -> Marginal:
        if self.is_point:
            return Point(self.arrays["x"])
        return FamilyMarginal(self.kind, self.arrays, len(self.shape), (*self.shape, self.event))

    def tilter(self, name: str) -> Tilter:
        """The regression of a variable on the statistics is the slope of its mean in theirs."""
        lead, shapes = (
            len(self.shape),
            {Statistic(key): self.expect(Statistic(key)).shape for key in self.formulas.ranks},
        )
        here = self.coordinates()

        def means(key: str, step: Array) -> Array:
            moved = self.moved({**here, key: here[key] + step})
            arrays = [moved.marginal(name).mean(), *(moved.expect(statistic) for statistic in shapes)]
            return np.concatenate([array.reshape(*self.shape, -1) for array in arrays], -1)

        steps = ((key, 1e-5 * unit) for key, array in here.items() for unit in _units(array.shape[lead:]))
        slopes = np.nan_to_num(np.stack([means(key, step) - means(key, -step) for key, step in steps], -2), posinf=0.0)
        ends = np.cumsum([np.prod(shape[lead:], dtype=int) for shape in shapes.values()])
        of_variable, of_statistics = np.split(slopes, [-ends[-1]], -1)
        rows = _lengths(of_statistics / _lengths(of_statistics, -2), -1)
        regression = _least_squares(of_statistics / rows, of_variable / rows)

        def tilt(weights: Array) -> Natural:
            parts = np.split(regression @ weights.reshape(*self.shape, -1, 1), ends[:-1], -2)
            return {key: part.reshape(shape) for (key, shape), part in zip(shapes.items(), parts, strict=True)}

        return tilt

    def modes(self) -> dict[str, Array]:
        return {self.name: self.marginal(self.name).mode()}

    def _constraints(self) -> dict[str, Constraint]:
        if self.is_point:
            return {"x": self.kind.support}
        return {name: parameter.constraint for name, parameter in self.kind.parameters().items()}

    def coordinates(self) -> dict[str, Array]:
        return self._mapped(unconstrain, self.arrays)

    def moved(self, coordinates: Mapping[str, Array]) -> FamilyFactor:
        return self.having(**self._mapped(constrain, coordinates))

    def _mapped(self, function: Callable[[Array, Constraint], Array], arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {
            name: spread_to(function(compact(arrays[name], len(self.shape)), constraint), arrays[name].shape)
            for name, constraint in self._constraints().items()
        }


def _least_squares(inputs: Array, outputs: Array) -> Array:
    """The inputs are scaled first, so that units do not decide which directions count."""
    lengths = _lengths(inputs, -2)
    return np.linalg.pinv(inputs / lengths, 1e-9) @ outputs / lengths.swapaxes(-1, -2)


def _units(shape: tuple[int, ...]) -> Array:
    return np.eye(np.prod(shape, dtype=int)).reshape(-1, *shape) if shape else np.ones(1)


def _lengths(matrix: Array, axis: int) -> Array:
    lengths = np.linalg.norm(matrix, axis=axis, keepdims=True)
    return np.where(lengths > 0, lengths, 1.0)
