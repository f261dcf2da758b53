"""A factor's arrays that are built when first read, for a large factor that few callers look at."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from ppl.numerics.arrays import Array


class Deferred(Mapping[str, Array]):
    """A mapping of arrays that is built when it is first read."""

    def __init__(self, build: Callable[[], Mapping[str, Array]]) -> None:
        self._build = build

    @cached_property
    def _arrays(self) -> Mapping[str, Array]:
        return self._build()

    def __getitem__(self, key: str) -> Array:
        return self._arrays[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __bool__(self) -> bool:
        return True
