"""One variable's posterior, entry by entry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ppl.distributions import Distribution, Family
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.numerics.mixtures import mixture_quantile
from ppl.numerics.softmax import one_hot

Array = NDArray[Any]


class Marginal(ABC):
    """The marginal q(x) of each entry of a variable, with the name of its `family` and that family's `params`."""

    family: str
    params: Mapping[str, Array]

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def var(self) -> Array: ...

    @abstractmethod
    def mode(self) -> Array: ...

    def own_mean(self) -> Array:
        """The mean, in an array that nothing else holds."""
        return np.array(self.mean(), dtype=float)

    def quantile(self, probability: float) -> Array | None:
        """`None` where only draws can give it."""
        return None

    def cov(self) -> Array | None:
        """The covariance along the last axis; `None` where only draws can give it."""
        return None

    def params_nearest(self, other: Marginal) -> Mapping[str, Array]:
        """The parameters of the member of this family that is most like another marginal. By default, its own."""
        return self.params


def diagonal_matrix(diagonal: Array) -> Array:
    return np.where(np.eye(diagonal.shape[-1], dtype=bool), diagonal[..., None], 0.0)


@dataclass(frozen=True)
class Symbolic:
    """A distribution whose parameters are arrays by their own names, so that its formulas can be evaluated."""

    distribution: Distribution
    batch_axes: tuple[Axis, ...]

    @staticmethod
    @cache
    def of(kind: type[Distribution], batch_rank: int) -> Symbolic:
        axes = tuple(Axis(str(position)) for position in range(batch_rank))
        event = tuple(Axis("event", copy) for copy in range(kind.event_rank()))
        parameters = kind.parameters().items()
        return Symbolic(
            kind({name: Ref(name, axes + event[: p.constraint.rank]) for name, p in parameters}, event), axes
        )

    @cached_property
    def moments(self) -> tuple[Expr, Expr]:
        return self.distribution.moments()

    @property
    def x(self) -> Ref:
        return Ref("x", self.batch_axes + self.distribution.event[: self.distribution.support.rank])

    def evaluate(self, formula: Expr, rank: int, arrays: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
        """`shape` is that of the batch axes followed by the length of the event."""
        sizes = {str(position): size for position, size in enumerate(shape)} | {"event": shape[-1]}
        return evaluate(formula, self.batch_axes + self.distribution.event[:rank], Bindings(values=arrays, sizes=sizes))


class FamilyMarginal(Marginal):
    """A marginal in a declared family, whose own formulas give its moments, mode and quantiles."""

    def __init__(
        self, kind: type[Family], params: Mapping[str, Array], batch_rank: int, shape: tuple[int, ...]
    ) -> None:
        self.kind, self.family, self.params = kind, kind.__name__, params
        self.symbolic, self.shape = Symbolic.of(kind, batch_rank), shape

    def _entries(self, formula: Expr) -> Array:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self.symbolic.evaluate(formula, self.kind.support.rank, self.params, self.shape)

    def mean(self) -> Array:
        return self._entries(self.symbolic.moments[0])

    def var(self) -> Array:
        return self._entries(self.symbolic.moments[1])

    def mode(self) -> Array:
        assert isinstance(self.symbolic.distribution, Family)
        return self._entries(self.symbolic.distribution.mode())

    def quantile(self, probability: float) -> Array | None:
        return self.kind.quantile(probability, *(self.params[name] for name in self.kind.parameters()))

    def cov(self) -> Array | None:
        return None if self.kind.support.rank else diagonal_matrix(self.var())

    def params_nearest(self, other: Marginal) -> Mapping[str, Array]:
        """Two positive parameters match the mean and the variance, by Newton steps in the logs of all four."""
        constraints = [parameter.constraint for parameter in self.kind.parameters().values()]
        if len(constraints) != 2 or any(each.low != 0 or each.rank for each in constraints):
            return self.params

        def misfit(logs: Array) -> Array:
            params = dict(zip(self.params, np.exp(np.moveaxis(logs, -1, 0)), strict=True))
            tried = FamilyMarginal(self.kind, params, len(self.symbolic.batch_axes), self.shape)
            return np.log(np.stack([tried.mean() / other.mean(), tried.var() / other.var()], -1))

        logs = np.log(np.stack(np.broadcast_arrays(*self.params.values()), -1))
        with np.errstate(all="ignore"):
            for _ in range(40):
                slopes = np.stack([(misfit(logs + 1e-6 * unit) - misfit(logs)) / 1e-6 for unit in np.eye(2)], -1)
                step = (np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0)) @ misfit(logs)[..., None])[..., 0]
                step /= np.maximum(1, 4 * np.abs(step).max(-1, keepdims=True))
                logs = np.where(np.isfinite(misfit(logs - step)).all(-1, keepdims=True), logs - step, logs)
        return dict(zip(self.params, np.exp(np.moveaxis(logs, -1, 0)), strict=True))


@dataclass
class Elliptical(Marginal):
    """Normal entries, or Student-t ones where their precision is uncertain."""

    location: Array
    scale: Array
    along_last_axis: Callable[[], Array]
    """The squared scale as a matrix along the last axis."""
    df: Array | None = None

    def __post_init__(self) -> None:
        self.family = "Normal" if self.df is None else "StudentT"
        self.params = {"mean": self.location, "sd": self.scale} | ({} if self.df is None else {"df": self.df})

    def params_nearest(self, other: Marginal) -> Mapping[str, Array]:
        sd = np.sqrt(other.var() / self._inflation())
        return {**self.params, "mean": other.mean(), "sd": np.where(np.isfinite(sd), sd, self.scale)}

    def _inflation(self) -> Array:
        if self.df is None:
            return np.ones(self.location.shape)
        return np.divide(self.df, self.df - 2, out=np.full(self.df.shape, np.inf), where=self.df > 2)

    def mean(self) -> Array:
        return self.location

    def mode(self) -> Array:
        return self.location

    def var(self) -> Array:
        return self.scale**2 * self._inflation()

    def quantile(self, probability: float) -> Array:
        standard = special.ndtri(probability) if self.df is None else special.stdtrit(self.df, probability)
        return self.location + standard * self.scale

    def cov(self) -> Array:
        matrix = self.along_last_axis()
        return np.multiply(matrix, self._inflation()[..., None], out=np.zeros(matrix.shape), where=matrix != 0)


@dataclass
class Discrete(Marginal):
    """A category, whose mean is its probabilities; or a `binary` number."""

    probabilities: Array
    binary: bool

    def __post_init__(self) -> None:
        self.family = "Bernoulli" if self.binary else "Categorical"
        self.params = {"p": self.mean()}

    def mean(self) -> Array:
        return self.probabilities[..., 1] if self.binary else self.probabilities

    def var(self) -> Array:
        return self.mean() * (1 - self.mean())

    def mode(self) -> Array:
        return self.probabilities.argmax(-1)

    def quantile(self, probability: float) -> Array:
        return np.asarray(1 - self.mean() < probability, dtype=float)

    def cov(self) -> Array | None:
        p = self.mean()
        return None if self.binary else diagonal_matrix(p) - p[..., None] * p[..., None, :]


class DiscreteOnDemand(Discrete):
    """A reader who wants only the mean is given it as it is made, which spares a copy of a large table."""

    def __init__(self, make: Callable[[], Array], binary: bool) -> None:
        self.make, self.binary, self.family = make, binary, "Bernoulli" if binary else "Categorical"

    @cached_property
    def probabilities(self) -> Array:  # type: ignore[override]
        return self.make()

    @property
    def params(self) -> dict[str, Array]:  # type: ignore[override]
        return {"p": self.mean()}

    def own_mean(self) -> Array:
        return super().own_mean() if "probabilities" in vars(self) else Discrete(self.make(), self.binary).mean()


@dataclass
class Point(Marginal):
    """A point estimate, whose spread is unknown and not 0."""

    value: Array
    spread = np.nan

    def __post_init__(self) -> None:
        self.family, self.params = "Point", {"value": self.value}

    def mean(self) -> Array:
        return self.value

    def mode(self) -> Array:
        return self.value

    def var(self) -> Array:
        return np.full(self.mean().shape, self.spread)

    def quantile(self, probability: float) -> Array:
        return self.mean() + self.spread

    def cov(self) -> Array:
        return np.full(self.mean().shape + self.mean().shape[-1:], self.spread)


@dataclass
class Known(Point):
    """Numbers with no spread, or the codes of members of a plate that has this many `states`."""

    states: int | None = None
    spread = 0.0

    def __post_init__(self) -> None:
        self.family, self.params = "Known", {}

    def mean(self) -> Array:
        return self.value if self.states is None else one_hot(self.value, self.states)


class Mixture(Marginal):
    """The component's leading axes are those of the weights, the last of which is averaged over."""

    def __init__(
        self, component: Marginal, weights: Array, mode: Callable[[], Array], order: tuple[int, ...] | None = None
    ) -> None:
        self.component, self.weights, self._mode, self.axis = component, weights, mode, weights.ndim - 1
        self.order = tuple(range(component.mean().ndim - 1)) if order is None else order
        """The transposition that takes the remaining axes to the variable's own."""
        self.family, self.params = f"Mixture of {component.family}", {"weights": weights, **component.params}

    def _weights_for(self, array: Array) -> Array:
        return self.weights.reshape(self.weights.shape + (1,) * (array.ndim - self.weights.ndim))

    def _averaged(self, array: Array) -> Array:
        weights = self._weights_for(array)
        return np.multiply(weights, array, out=np.zeros(array.shape), where=weights > 0).sum(self.axis, keepdims=True)

    def _own(self, array: Array) -> Array:
        return array.squeeze(self.axis).transpose((*self.order, *range(len(self.order), array.ndim - 1)))

    def _offsets(self) -> Array:
        return self.component.mean() - self._averaged(self.component.mean())

    def mean(self) -> Array:
        return self._own(self._averaged(self.component.mean()))

    def var(self) -> Array:
        return self._own(self._averaged(self.component.var() + self._offsets() ** 2))

    def mode(self) -> Array:
        return self._mode()

    def quantile(self, probability: float) -> Array | None:
        if not isinstance(normal := self.component, Elliptical):
            return None
        weights = self._weights_for(normal.location)
        quantiles = mixture_quantile(probability, (self.axis,), weights, normal.location, normal.scale, normal.df)
        return self._own(np.expand_dims(quantiles, self.axis))

    def cov(self) -> Array | None:
        is_last_kept = len(self.order) > self.axis and self.order[-1] == len(self.order) - 1
        within = self.component.cov() if is_last_kept else None
        if within is None:
            return None
        return self._own(self._averaged(within + self._offsets()[..., None] * self._offsets()[..., None, :]))


class Gridded(Marginal):
    """Probabilities along the last axis, of a number that `value` gives from a grid that is even about each mode."""

    def __init__(self, grid: Array, probabilities: Array, value: Callable[[Array], Array]) -> None:
        self.grid, self.probabilities, self.value = grid, probabilities, value
        self.family, self.params = "Grid", {"values": value(grid), "probabilities": probabilities}

    def mean(self) -> Array:
        return np.asarray((self.probabilities * self.params["values"]).sum(-1))

    def var(self) -> Array:
        return np.asarray((self.probabilities * (self.params["values"] - self.mean()[..., None]) ** 2).sum(-1))

    def params_nearest(self, other: Marginal) -> Mapping[str, Array]:
        """The points are the other's quantiles, at levels that are even in normal scores."""
        scores = np.linspace(-3.5, 3.5, self.grid.shape[-1])
        values = np.stack([np.asarray(other.quantile(level)) for level in special.ndtr(scores)], -1)
        return {"values": values, "probabilities": np.broadcast_to(special.softmax(-(scores**2) / 2), values.shape)}

    def _finer(self) -> tuple[Array, Array]:
        """The edges of many more cells, and their probabilities, from a spline through the log density."""
        from scipy.interpolate import CubicSpline

        size = self.grid.shape[-1]
        spline = CubicSpline(np.linspace(0, 1, size), np.log(self.probabilities + 1e-12), axis=-1)
        edges = np.linspace(0, 1, 32 * size)
        cells, shares = np.divmod(edges * (size - 1) * (1 - 1e-15), 1)
        places = self.grid[..., cells.astype(int)] + shares * np.diff(self.grid)[..., cells.astype(int)]
        return places, special.softmax(spline((edges[1:] + edges[:-1]) / 2), axis=-1)

    def mode(self) -> Array:
        edges, probabilities = self._finer()
        values = self.value(edges)
        widths = np.maximum(np.diff(values), np.finfo(float).tiny)
        densest = np.where(probabilities > 1e-9, probabilities / widths, 0).argmax(-1)[..., None]
        return np.take_along_axis(values[..., :-1] + widths / 2, densest, -1)[..., 0]

    def quantile(self, probability: float) -> Array:
        edges, probabilities = self._finer()
        filled = np.clip((probability - probabilities.cumsum(-1)) / probabilities + 1, 0, 1)
        return self.value(edges[..., 0] + (filled * np.diff(edges)).sum(-1))

    def cov(self) -> Array:
        return diagonal_matrix(self.var())
