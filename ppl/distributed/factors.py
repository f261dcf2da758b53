"""Factors of q and arrays whose rows lie in the partitions, as the driver handles them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from operator import attrgetter, getitem, methodcaller, or_
from typing import Any, NoReturn

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.distributed.per_partition import PerPartition
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array


class PartitionedArray(PerPartition, np.lib.mixins.NDArrayOperatorsMixin):
    """An array with some rows in each partition. NumPy's functions act on each, so they must treat each row alone."""

    @staticmethod
    def of(arrays: PerPartition) -> PartitionedArray:
        return PartitionedArray(arrays.where, arrays.make, arrays.arguments)

    def beside(self, function: Callable[..., Any], *arguments: Any) -> PartitionedArray:
        return PartitionedArray(self.where, function, arguments)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        return self.beside(partial(ufunc, **keywords), *arguments) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.vdot:
            return self.beside(function, *arguments).total()
        is_entrywise = function in (np.where, np.clip, np.nan_to_num)
        return self.beside(partial(function, **keywords), *arguments) if is_entrywise else NotImplemented

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("This array lies in partitions. Read it through `piecewise` or `added_up`.")

    __array__ = __bool__ = _refuse

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape in the first partition."""
        return tuple(self.then(np.shape).first())

    def clip(self, low: Any, high: Any) -> PartitionedArray:
        return self.beside(np.clip, self, low, high)

    def any(self) -> bool:
        return bool(self.then(np.any).total(or_))

    def max(self, initial: float = -np.inf) -> Any:
        return self.then(partial(np.max, initial=initial)).total(np.maximum)


class PartitionedFactor(PerPartition):
    """The factor of a local block. It is the result of pure tasks, so Dask can compute it again if a worker is lost."""

    @cached_property
    def arrays(self) -> dict[str, PartitionedArray]:
        return _by_key(arrays := self.then(attrgetter("arrays")), arrays.then(list).first())

    def modes(self) -> dict[str, PartitionedArray]:
        return _by_key(modes := self.then(methodcaller("modes")), modes.then(list).first())

    def coordinates(self) -> dict[str, PartitionedArray]:
        """The factor's coordinates, kept apart from its far larger arrays since they are remembered for some sweeps."""
        keys, (kept,) = self.then(_coordinates).kept(1, min)
        return _by_key(kept, keys)

    def expect(self, statistic: Statistic) -> PartitionedArray:
        return PartitionedArray(self.where, methodcaller("expect", statistic), (self,))

    def having(self, **arrays: Any) -> PartitionedFactor:
        return self._changed(lambda factor, own: factor.having(**own), arrays)

    def moved(self, coordinates: Mapping[str, Any]) -> PartitionedFactor:
        return self._changed(lambda factor, own: factor.moved(own), coordinates)

    def at(self, values: Mapping[str, Any]) -> PartitionedFactor:
        return self._changed(lambda factor, own: factor.at(own), values)

    def _changed(
        self, change: Callable[[Factor, Mapping[str, Array]], Factor], arrays: Mapping[str, Any]
    ) -> PartitionedFactor:
        return PartitionedFactor(self.where, change, (self, self.where.together(arrays)))


def _by_key(arrays: PerPartition, keys: Iterable[str]) -> dict[str, PartitionedArray]:
    return {key: PartitionedArray(arrays.where, getitem, (arrays, key)) for key in keys}


def _coordinates(factor: Factor) -> tuple[list[str], dict[str, Array]]:
    return list(coordinates := factor.coordinates()), coordinates
