"""Tilts: a small multiple of a variable added to the log joint, as a change in its block's natural parameters."""

from __future__ import annotations

from collections.abc import Mapping

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Natural
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, in_tile


def tilting(blocks: Mapping[str, Block], tilt: Mapping[str, Natural], step: float) -> Update:
    """Return the update that adds `step` times a tilt to the natural parameters of each block that has one."""

    def update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        own = {
            key: step * in_tile(array, [axis.plate for axis in blocks[name].axes(key)], tile)
            for key, array in tilt.get(name, {}).items()
        }
        return factor.updated(added(natural, own))

    return update


def added(left: Natural, right: Natural) -> Natural:
    return {key: left.get(key, 0.0) + right.get(key, 0.0) for key in {**left, **right}}
