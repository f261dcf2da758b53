"""A second reading of the language, which shares no code with `ppl`.

Given a value for every variable, running a program against a `Twin` adds up its log joint from SciPy's densities.
"""

import operator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial, partialmethod
from types import SimpleNamespace

import numpy as np
from helpers.densities import DENSITIES, EVENT_RANKS, argument_rank
from scipy import special


@dataclass
class World:
    """Data as flat arrays, with NaN at gaps and codes for members."""

    sizes: dict
    arrays: dict
    parents: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)


@dataclass
class Tensor:
    """Draws come first. A plate that occurs twice has a prime the second time."""

    twin: "Twin"
    array: np.ndarray
    dims: tuple
    ranges_over: str | None = None

    def on(self, dims):
        """The array laid out along these plates. A ragged row reads its parent's entry."""
        index = [np.arange(len(self.array)).reshape(-1, *[1] * len(dims))]
        for dim in self.dims:
            row = dim if dim in dims else next(row for row in dims if dim in self.twin.lineage(row))
            index.append(self.twin.owners(row, dim).reshape([-1 if other == row else 1 for other in dims]))
        return np.broadcast_to(self.array[tuple(index)], (len(self.array), *map(self.twin.size, dims)))

    def _apply(self, function, other):
        return self.twin.apply(function, self, other)

    def _reflect(self, function, other):
        return self.twin.apply(function, other, self)

    __add__ = __radd__ = partialmethod(_apply, operator.add)
    __mul__ = __rmul__ = partialmethod(_apply, operator.mul)
    __sub__, __rsub__ = partialmethod(_apply, operator.sub), partialmethod(_reflect, operator.sub)
    __truediv__, __rtruediv__ = partialmethod(_apply, operator.truediv), partialmethod(_reflect, operator.truediv)
    __pow__ = partialmethod(_apply, operator.pow)
    __lt__, __ge__ = partialmethod(_apply, operator.lt), partialmethod(_apply, operator.ge)
    __gt__, __le__ = partialmethod(_apply, operator.gt), partialmethod(_apply, operator.le)
    __neg__ = partialmethod(_apply, operator.mul, -1)

    def __matmul__(self, other):
        (plate,) = (set(self.dims) & set(other.dims)) - set(self.twin.opened)
        return self.twin.sum(self * other, self.twin.plates[plate])

    def __getitem__(self, selectors):
        twin, remaining, chosen = self.twin, list(self.dims), {}
        for selector in selectors if isinstance(selectors, tuple) else (selectors,):
            plates = {dim: twin.plates[dim.rstrip("′")] for dim in remaining}
            if isinstance(selector, str):
                dim = next(dim for dim in remaining if selector in plates[dim].labels)
                selector = twin.lift(plates[dim].labels.index(selector))
            elif isinstance(selector, Plate):
                dim = next(dim for dim in remaining if plates[dim].members == selector.members)
                selector = Tensor(twin, np.arange(twin.size(dim))[None], (selector.name,))
            elif selector.ranges_over:
                dim = next(d for d in remaining if plates[d].members == twin.plates[selector.ranges_over].members)
            else:
                dim = next(dim for dim in remaining if twin.size(dim) == 2)
            chosen[dim] = selector
            remaining.remove(dim)
        for dim in remaining:
            name = dim if dim.rstrip("′") in remaining else dim.rstrip("′")
            chosen[dim] = Tensor(twin, np.arange(twin.size(dim))[None], (name,))

        def pick(draw, *codes):
            return self.array[(draw.astype(int), *(np.nan_to_num(code).astype(int) for code in codes))] + 0 * sum(codes)

        picked = twin.apply(pick, Tensor(twin, np.arange(len(self.array)), ()), *map(chosen.get, self.dims))
        return Tensor(twin, picked.array, picked.dims, self.ranges_over)


class Plate:
    def __init__(self, twin, name, size=None, *, within=None, like=None):
        self.twin, self.name, self.within = twin, name, within
        self.labels = size if isinstance(size, list) else []
        self.members = like.members if like else name
        twin.plates[name] = self

    @property
    def size(self):
        return self.twin.sum(1.0, self)

    def __enter__(self):
        self.twin.opened.append(self.name)
        return self

    def __exit__(self, *exception):
        self.twin.opened.pop()


class Twin:
    """Stands in for the module `ppl`. A variable with no value is NaN, and spoils whatever depends on it."""

    Expression = Tensor

    def __init__(self, world, values):
        self.world, self.values = world, values
        self.plates, self.opened = {}, []
        self.scores = {}
        """The log density of each copy of each variable that has a value."""
        self.Plate = partial(Plate, self)
        self.sqrt, self.where = partial(self.apply, np.sqrt), partial(self.apply, np.where)
        self.exp, self.log, self.sigmoid = (partial(self.apply, each) for each in (np.exp, np.log, special.expit))
        for family in DENSITIES:
            setattr(self, family, partial(self._random, family))
            getattr(self, family).dist = partial(_unnamed, family)

    def size(self, dim):
        return self.world.sizes[dim.rstrip("′")]

    def lineage(self, dim):
        within = self.plates[dim.rstrip("′")].within
        return [dim, *(self.lineage(within.name) if within else [])]

    def owners(self, row, ancestor):
        codes, lineage = np.arange(self.size(row)), self.lineage(row)
        for plate in lineage[: lineage.index(ancestor)]:
            codes = self.world.parents[plate][codes]
        return codes

    def flat(self, dims):
        """Without the plates that a ragged one among them lies within."""
        dims = list(dict.fromkeys(dims))
        return tuple(dim for dim in dims if not any(dim in self.lineage(other)[1:] for other in dims))

    def lift(self, value):
        return value if isinstance(value, Tensor) else Tensor(self, np.array([float(value)]), ())

    def apply(self, function, *operands):
        operands = list(map(self.lift, operands))
        dims = self.flat(dim for operand in operands for dim in operand.dims)
        return Tensor(self, function(*(operand.on(dims) for operand in operands)).astype(float), dims)

    def sum(self, x, over):
        x = self.lift(x)
        kept = tuple(dim for dim in x.dims if dim not in self.lineage(over.name))
        array = x.on((*kept, over.name))
        if over.within is None:
            return Tensor(self, array.sum(-1), kept)
        membership = np.eye(self.size(over.within.name))[self.world.parents[over.name]]
        return Tensor(self, array * self.world.weights.get(over.name, 1.0) @ membership, (*kept, over.within.name))

    def Model(self, name=""):
        return nullcontext()

    def Data(self, name, value=None, *, over=()):
        return self._read(name, [plate.name for plate in (over if isinstance(over, tuple) else (over,))])

    Param = Data

    def Index(self, name, plate, value=None):
        return self._read(name, [], plate.name)

    def Deterministic(self, name, expression):
        dims = self.flat([*self.opened, *expression.dims])
        return Tensor(self, expression.on(dims), dims, expression.ranges_over)

    def Chain(self, name, first, step, observed=False):
        x, along = self._random(first.family, name, *first.arguments, **first.keywords), self.opened[-1]
        opening, parents = self.scores.get(name), self.world.parents.get(along, np.zeros(self.size(along)))
        earlier = [np.flatnonzero(parents[:row] == parents[row]) for row in range(len(parents))]
        previous = [rows[-1] if len(rows) else 0 for rows in earlier]
        following = step(Tensor(self, x.array.take(previous, 1 + x.dims.index(along)), x.dims, x.ranges_over))
        self._random(following.family, name, *following.arguments, **following.keywords)
        if opening:
            is_later = Tensor(self, np.array([list(map(len, earlier))]), (along,))
            self.scores[name] = self.where(is_later, self.scores[name], opening)
        return x

    def _event(self, plates):
        dims = list(self.flat(self.opened))
        for plate in plates:
            dims.append(plate + "′" * (plate in dims))
        return tuple(dims)

    def _read(self, name, over, ranges_over=None):
        dims = self._event(over)
        return Tensor(self, self.values.get(name, np.full((1, *map(self.size, dims)), np.nan)), dims, ranges_over)

    def _random(self, family, name, *arguments, over=None, observed=False, **keywords):
        tensors = [value for value in (*arguments, *keywords.values()) if isinstance(value, Tensor)]
        spare = (dim.rstrip("′") for tensor in tensors for dim in tensor.dims if dim not in self.opened)
        plate = over.name if over else next(spare, None)
        x = self._read(name, [plate] * EVENT_RANKS.get(family, 0), plate if family == "Categorical" else None)
        if name in self.values:
            batch_axes = self.flat(self.opened)
            given = [self._argument(value, plate, argument_rank(family, None)) for value in arguments]
            named = {key: self._argument(value, plate, argument_rank(family, key)) for key, value in keywords.items()}
            self.scores[name] = Tensor(self, DENSITIES[family](x.array, *given, **named), batch_axes)
        return x

    def _argument(self, value, plate, rank):
        """Over the open plates and then the event. A number or a vector given for a matrix is a diagonal."""
        value, batch_axes = self.lift(value), self.flat(self.opened)
        if rank == 0:
            return value.on(batch_axes)
        own = [dim for dim in value.dims if dim.rstrip("′") == plate][-rank:]
        event = [plate + "′" * (2 + position) for position in range(rank)]
        value = Tensor(self, value.array, tuple(dict(zip(own, event, strict=False)).get(d, d) for d in value.dims))
        return value.on((*batch_axes, *event)) * (np.eye(self.size(plate)) if rank == 2 and len(own) < 2 else 1)


def _unnamed(family, *arguments, **keywords):
    return SimpleNamespace(family=family, arguments=arguments, keywords=keywords)
