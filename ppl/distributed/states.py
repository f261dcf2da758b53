"""The state of a fit for its checkpoint, where an array in partitions is a list of its pieces."""

from collections.abc import Callable, Mapping
from typing import Any

from ppl.distributed.scattered import Partitions, Scattered
from ppl.distributed.spread import SpreadArray
from ppl.numerics.arrays import Array

# No name of the user's is a tuple.
PIECES = ("pieces",)


def gathered(state: Any, where: Partitions) -> Any:
    arrays = dict[int, Any]()
    _replaced(state, lambda value: isinstance(value, Scattered), lambda array: arrays.setdefault(id(array), array))
    parts = where.together(arrays).pieces() if arrays else []
    return _replaced(state, lambda value: id(value) in arrays, lambda a: {PIECES: [part[id(a)] for part in parts]})


def sent_back(state: Any, where: Partitions) -> Any:
    def sent(record: Mapping[object, list[Array]]) -> SpreadArray:
        return SpreadArray.of(where.sent(dict(zip(where.numbers, record[PIECES], strict=True)).get))

    return _replaced(state, lambda value: isinstance(value, dict) and PIECES in value, sent)


def _replaced(state: Any, is_wanted: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_wanted(state):
        return change(state)
    if isinstance(state, Mapping):
        return {key: _replaced(value, is_wanted, change) for key, value in state.items()}
    return type(state)(_replaced(v, is_wanted, change) for v in state) if isinstance(state, list | tuple) else state
