"""How a block's natural parameters become its new factor.

Generated code finds the natural parameters and hands them to an `Update`, which the method of inference supplies. This
is the one place where a method may damp them, tilt them, add other rows' sums to them, or only take note of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ppl.blocks.base.factor import Factor, Natural
from ppl.codegen.runtime.tiles import Tile
from ppl.numerics.arrays import Array


class Update(Protocol):
    """An update gives the new factor of the block `name`, from its present factor and its natural parameters.

    For a block that is solved tile by tile, both cover only the members of the `tile`, and several threads may call.
    """

    def __call__(self, name: str, factor: Factor, natural: Natural, tile: Tile | None = None, /) -> Factor: ...


def coordinate_update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
    """The update of coordinate ascent is the factor that has exactly these natural parameters."""
    return factor.updated(natural)


def adjusting(names: Collection[str], adjust: Callable[[str, Natural], Natural]) -> Update:
    """Return the update that passes the natural parameters of these blocks through `adjust` before it solves them."""

    def update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        return factor.updated(adjust(name, natural) if name in names else natural)

    return update


@dataclass(frozen=True)
class Recording:
    """An update that leaves the blocks in `names` as they are, and keeps their natural parameters in `naturals`."""

    names: Collection[str]
    naturals: dict[str, Natural] = field(default_factory=dict)

    def __call__(self, name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        if name not in self.names:
            return factor.updated(natural)
        self.naturals[name] = natural
        return factor


def in_tile(array: Array, plates: Sequence[str], tile: Tile | None) -> Array:
    """Return the part that a tile covers of a block's array, whose leading axes lie on these plates."""
    plate = tile and next(plate for plate in tile.members if plate in plates)
    return tile.part(array, plate, plates.index(plate)) if tile and plate else array


def starting_from(whole: Factor) -> Update:
    """Return the update that solves a block as if its present factor were `whole`."""

    def update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        plate = tile and next(plate for plate in tile.members if plate in whole.batch_axes)
        return (whole.take(plate, tile.rows(plate)) if tile and plate else whole).updated(natural)

    return update


def pinning(values: Mapping[str, Mapping[str, Array]]) -> Update:
    """Return the update that puts all the mass of some blocks at given values: by block, and then by variable."""

    def update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        if name not in values:
            return factor.updated(natural)
        return factor.at({each: in_tile(value, factor.batch_axes, tile) for each, value in values[name].items()})

    return update
