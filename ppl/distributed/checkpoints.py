"""The state of a fit for its checkpoint, in which a partitioned array is a list with an array for each partition."""

from collections.abc import Callable, Mapping
from typing import Any

from ppl.distributed.factors import PartitionedArray
from ppl.distributed.per_partition import Partitions, PerPartition
from ppl.numerics.arrays import Array

# No name of the user's is a tuple.
PARTITIONS = ("partitions",)


def gathered(state: Any, where: Partitions) -> Any:
    """The state with every partitioned array brought to the driver."""
    arrays = dict[int, Any]()
    _replaced(state, lambda value: isinstance(value, PerPartition), lambda array: arrays.setdefault(id(array), array))
    partitions = where.together(arrays).collected() if arrays else []
    return _replaced(
        state, lambda value: id(value) in arrays, lambda a: {PARTITIONS: [partition[id(a)] for partition in partitions]}
    )


def sent_back(state: Any, where: Partitions) -> Any:
    """A gathered state with its arrays back in their partitions."""

    def sent(record: Mapping[object, list[Array]]) -> PartitionedArray:
        return PartitionedArray.of(where.sent(dict(zip(where.numbers, record[PARTITIONS], strict=True)).get))

    return _replaced(state, lambda value: isinstance(value, dict) and PARTITIONS in value, sent)


def _replaced(state: Any, is_wanted: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_wanted(state):
        return change(state)
    if isinstance(state, Mapping):
        return {key: _replaced(value, is_wanted, change) for key, value in state.items()}
    return type(state)(_replaced(v, is_wanted, change) for v in state) if isinstance(state, list | tuple) else state
