"""Merge, split and birth moves (Ueda, Nakano, Ghahramani and Hinton, 2000; Hughes and Sudderth, 2013).

Sweeps cannot carry a component from where it is redundant to where it is needed, since the ELBO falls on the way. A
move frees one component, whose work the others take over, and then leaves it empty or starts it somewhere else. Under a
stick-breaking prior the components are also sorted by size (Kurihara, Welling and Teh, 2007).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special

from ppl.blocks.base.factor import Factor
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import SIMPLEX
from ppl.inference.init.components import ComponentPlate
from ppl.inference.init.strategies import Starts, perturbed
from ppl.inference.problem import Factors
from ppl.numerics.arrays import Array
from ppl.numerics.kmeans import clustered

Item = TypeVar("Item")

# A component is out of use if it has less than this share of the largest, or a state if it has half a row.
UNUSED_SHARE, UNUSED_ROWS = 1e-3, 0.5
# The halves of a split differ by this much, relative to their size, and get so many sweeps to draw apart.
SPLIT_JITTER, SPLIT_SWEEPS = 0.5, 6


class Move(NamedTuple):
    """Free the component `freed`. It then takes half of `host`, starts afresh if it is its own host, or stays empty."""

    freed: int
    host: int | None = None


class Mover(ABC):
    """A mover lists and makes the moves of one plate of components, from the factors `q`."""

    def __init__(self, starts: Starts, components: ComponentPlate, q: Factors, rng: np.random.Generator) -> None:
        self.starts, self.context, self.components, self.q, self.rng = starts, starts.context, components, q, rng

    @property
    @abstractmethod
    def sizes(self) -> Array:
        """How much each component is used. It is 0 for one that is out of use."""

    @property
    @abstractmethod
    def likeness(self) -> Array:
        """How alike each pair of components is, up to 1, with 0 on the diagonal."""

    @abstractmethod
    def moved(self, move: Move) -> Factors:
        """Return the factors after a move, from which an ascent can start."""

    @abstractmethod
    def reordered(self, order: Array) -> Factors:
        """Return the factors with the components in another order."""

    def trials(self) -> list[tuple[Hashable, Callable[[], Factors]]]:
        """List what is worth trying, likeliest first, each with a key that tells it from the trials of any mover."""
        order = np.argsort(-self.sizes, kind="stable")
        is_unsorted = self.components.is_ordered and bool((np.diff(order) < 0).any())
        sorting = [((self.components.plate, *order), partial(self.reordered, order))] if is_unsorted else []
        return [*sorting, *(((self.components.plate, move), partial(self.moved, move)) for move in self.moves())]

    def expendable(self) -> list[int]:
        """List the components in use, taking the smallest and the most like another by turns."""
        by_size = [int(k) for k in np.argsort(self.sizes, kind="stable") if self.sizes[k]]
        by_likeness = sorted(by_size, key=lambda k: -self.likeness[k, self.sizes > 0].max())
        return list(dict.fromkeys(chain.from_iterable(zip(by_size, by_likeness, strict=True))))

    def merges(self) -> list[Move]:
        """List the moves that leave a component empty. The ELBO cannot prefer that if only points describe it."""
        has_spread = not all(self.context.unknowns[name].is_point for name in self.components.parameters)
        return [Move(k) for k in self.expendable()] if has_spread and np.count_nonzero(self.sizes) > 1 else []

    def splits(self) -> list[Move]:
        """List the moves that halve a component, likeliest first. One that is out of use takes the other half."""
        hosts = [int(k) for k in np.argsort(-self.sizes, kind="stable") if self.sizes[k]]
        freed = self.expendable() if self.sizes.all() else [int(self.sizes.argmin())]
        pairs = sorted((i + j, i, k, host) for i, k in enumerate(freed) for j, host in enumerate(hosts) if k != host)
        return [Move(k, host) for _, _, k, host in pairs]

    def moves(self) -> list[Move]:
        return by_turns(self.merges(), self.splits())


class Relabelling(Mover):
    """Moves the states of a mixture, by giving rows other labels and solving the rest from those."""

    @property
    def selector(self) -> Unknown:
        return self.components.selectors[0]

    @cached_property
    def _factor(self) -> Factor:
        return self.context.problem.completed(self.q)[self.context.block_of(self.selector.name).name]

    @cached_property
    def responsibilities(self) -> Array:
        """The probability of each state, with a row for each member of the selector."""
        probabilities = self._factor.marginal(self.selector.name).mean()
        return probabilities.reshape(-1, probabilities.shape[-1])

    @cached_property
    def sizes(self) -> Array:
        rows = self.responsibilities.sum(0)
        return np.where(rows > UNUSED_ROWS, rows, 0.0)

    @cached_property
    def likeness(self) -> Array:
        return cosines(self.responsibilities.T)

    def moved(self, move: Move) -> Factors:
        return self._relabelled(partial(self._moved_labels, move))

    def reordered(self, order: Array) -> Factors:
        return self._relabelled(np.argsort(order).take)

    def _relabelled(self, change: Callable[[Array], Array]) -> Factors:
        """Draw the labels, change them, and solve the rest from them. Modes would pull overlapping states apart."""
        name, values = self.selector.name, {each: draws[0] for each, draws in self._factor.draw(self.rng, 1).items()}
        values[name] = change(np.array(values[name], np.intp).ravel()).reshape(np.shape(values[name]))
        return self.starts.forming.solved_from(self.q, values, {name})

    def _moved_labels(self, move: Move, labels: Array) -> Array:
        seconds = self.responsibilities[labels == move.freed] + 1e-300 * self.sizes
        seconds[:, move.freed] = -1
        labels[labels == move.freed] = seconds.argmax(1)
        if move.host is not None and len(rows := np.flatnonzero(labels == move.host)) > 1:
            labels[rows[self._halves(rows, len(labels)) == 1]] = move.freed
        return labels

    def _halves(self, rows: Array, count: int) -> Array:
        """Cut some rows in two: by 2-means if they have features, and otherwise at random."""
        if not (features := self.starts.seeding.features.get(self.selector.name)):
            return self.rng.integers(2, size=len(rows))
        points = [array.reshape(count, -1)[rows] for array in features]
        return clustered(points, rows.shape, 2, self.rng, int(self.rng.integers(4)), tries=1)


class Overwriting(Mover):
    """Moves the terms of a sum, or the states that members have shares of, by changing their parameters."""

    @cached_property
    def values(self) -> dict[str, Array]:
        """The means of the kept blocks that lie on the plate. Selectors take their modes."""
        context, values = self.context, {}
        for name in sorted(context.blocks_of(self.components.positions).difference(context.problem.plan.transient)):
            for u in context.problem.plan.blocks[name].unknowns:
                marginal = self.q[name].marginal(u.name)
                mean = marginal.mode() if u.is_selector else marginal.mean()
                values[u.name] = np.where(np.isfinite(mean), mean, context.values.of[u.name].astype(mean.dtype))
        return values

    def _by_component(self, name: str) -> Array:
        """An unknown's values, with a row for each component."""
        value = np.moveaxis(self.values[name], self.components.positions[name][0], 0)
        return value.reshape(len(value), -1).astype(float)

    @property
    def _described_by(self) -> list[str]:
        names = (*self.components.parameters, *self.components.shares)
        return [name for name in names if name in self.values and not self.context.unknowns[name].states]

    @cached_property
    def sizes(self) -> Array:
        sizes = np.ones(self.context.values.size(self.components.plate))
        for name in (n for n in self._described_by if n in (self.components.shares or self.components.parameters)):
            rows = self._by_component(name)
            is_logits = self.components.shares and self.context.unknowns[name].is_real
            sizes *= (special.softmax(rows, 0) if is_logits else np.abs(rows)).mean(1)
        return np.where(sizes > UNUSED_SHARE * sizes.max(), sizes, 0.0)

    @cached_property
    def likeness(self) -> Array:
        tables = (rows - rows.mean(1, keepdims=True) for rows in map(self._by_component, self._described_by))
        return np.max([np.zeros((len(self.sizes),) * 2), *map(cosines, tables)], axis=0)

    @property
    def _is_signed(self) -> bool:
        """Whether the components are terms that may cancel one another. Two of those cannot be averaged."""
        unknowns = (self.context.unknowns[name] for name in self.components.parameters)
        return not self.components.selectors and any(unknown.is_real for unknown in unknowns)

    def moves(self) -> list[Move]:
        spare = [] if self.sizes.all() else [int(self.sizes.argmin())]
        births = [Move(k, k) for k in spare + self.expendable()]
        return by_turns(self.merges(), births if self._is_signed else self.splits())

    def moved(self, move: Move) -> Factors:
        context, forming = self.context, self.starts.forming
        fresh = context.values.of if move.host is None else self.starts.placed(self.rng, context.scales)
        edited = self.values.keys() & self.components.positions.keys()
        if move.host is None:
            edited &= {*self.components.parameters, *self.components.shares}
        values = {name: self._overwritten(name, move, fresh[name]) for name in sorted(edited)}
        q = self._at(values)
        return q if move.host is None else forming.formed(q, SPLIT_SWEEPS, forming.priors)

    def reordered(self, order: Array) -> Factors:
        values = {}
        for name in self.values.keys() & self.components.positions.keys():
            values[name] = self.values[name]
            for position in self.components.positions[name]:
                values[name] = values[name].take(order, position)
        return self._at(values)

    def _at(self, values: dict[str, Array]) -> Factors:
        """Return the factors, with the blocks of some variables at new values."""
        blocks = self.context.blocks_of(values)
        return {**self.q, **{name: self.context.blanks[name].at(self.values | values) for name in blocks}}

    def _overwritten(self, name: str, move: Move, fresh: Array) -> Array:
        unknown, (freed, host) = self.context.unknowns[name], move
        is_split = host not in (None, freed) and name in self._described_by and not unknown.is_selector
        value, fresh = np.array(self.values[name]), np.broadcast_to(fresh, self.values[name].shape)
        if unknown.support.rank == 2 and self.components.positions[name][-1] == value.ndim - 1:
            return np.array(fresh)
        noisy = perturbed(value, unknown, SPLIT_JITTER, self.rng) if is_split and unknown.support.rank < 2 else value
        for position in self.components.positions[name]:
            own = np.moveaxis(value, position, 0)
            if not self._is_signed and name in self._described_by and not unknown.is_selector and self.sizes[freed]:
                heir = int(np.argmax(self.likeness[freed] + (self.sizes > 0) - 9 * (np.arange(len(own)) == freed)))
                own[heir] += (own[freed] - own[heir]) * self.sizes[freed] / self.sizes[[freed, heir]].sum()
            own[freed] = np.moveaxis(noisy, position, 0)[host] if is_split else np.moveaxis(fresh, position, 0)[freed]
        return value / value.sum(-1, keepdims=True) if unknown.support is SIMPLEX else value


def mover_of(starts: Starts, components: ComponentPlate, q: Factors, rng: np.random.Generator) -> Mover | None:
    """Return the mover that suits some components, unless the data or a given value has fixed their meaning."""
    context, problem = starts.context, starts.problem
    names = {selector.name for selector in components.selectors}
    if components.is_labelled or names & problem.pattern.missing or not components.parameters:
        return None
    if not names or components.shares or names & problem.plan.factored:
        return Overwriting(starts, components, q, rng)
    is_repeated = any(names & other.positions.keys() for other in context.components)
    return None if is_repeated or not components.selectors[0].axes else Relabelling(starts, components, q, rng)


def by_turns(*lists: list[Item]) -> list[Item]:
    """Take one from each list in turn."""
    return [item for items in zip_longest(*lists) for item in items if item is not None]


def cosines(rows: Array) -> Array:
    """The cosine between each pair of rows, with 0 on the diagonal."""
    products = rows @ rows.T
    lengths = np.sqrt(products.diagonal()).clip(1e-150)
    return products / lengths / lengths[:, None] * (1 - np.eye(len(rows)))
