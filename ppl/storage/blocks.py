"""What pins the blocks of q, so that a release that would choose others still reads these arrays rightly."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis, analyse
from ppl.conjugacy.choices import METHODS, Choices
from ppl.conjugacy.log_joint import Pattern
from ppl.conjugacy.partition import Decision
from ppl.errors import listed
from ppl.graph.model import Graph
from ppl.inference.problem import Compiler, Outline
from ppl.ir.nodes import BUILT_IN_SIZES
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.forms import BOOLEAN, NAME_SET, NAMES, TEXT, many, names, row, tagged, typed
from ppl.storage.models import AXES

# The fields of blocks that decide where an entry lies in an array.
_MANY_AXES = {"copies": "batch_axes", "split": "split", "crossed": "crossed"}
_ONE_AXIS = ("eliminated", "event")
_PATTERN_FIELDS = {
    "absent": "absent",
    "gappy": "missing",
    "torn": "partly_missing",
    "weighted": "weighted",
    "idle": "unused",
}
PATTERN = tagged(Pattern, {tag: (name, NAME_SET) for tag, name in _PATTERN_FIELDS.items()})
DECISIONS = many(row(Decision, NAMES, NAMES, BOOLEAN, TEXT))
# None of these forms puts anything on a shelf.
_NO_SHELF = ArrayStore()


def layout_of(block: Block) -> Record:
    own = {field.name: getattr(block, field.name) for field in fields(block)}
    return {
        "kind": block.tag,
        "variables": list(block.variables),
        "points": [unknown.name for unknown in block.unknowns if unknown.is_point and not unknown.is_drawn],
        **{tag: AXES.write(own[name], _NO_SHELF) for tag, name in _MANY_AXES.items() if name in own},
        **{key: AXES.write([own[key]] if own[key] else [], _NO_SHELF) for key in _ONE_AXIS if key in own},
        **{key: layout_of(inner) for key, inner in own.items() if isinstance(inner, Block)},
        **({"family": own["kind"].__name__} if "kind" in own else {}),
        **({"cliques": [list(clique) for clique in own["cliques"].values()]} if "cliques" in own else {}),
    }


def _pinned(block: Block, layout: Record) -> Block:
    """The block as it was laid out, whatever today's costs would prefer."""
    changes: dict[str, Any] = {
        name: AXES.read(layout[tag], _NO_SHELF) for tag, name in _MANY_AXES.items() if tag in layout
    }
    changes |= {key: next(iter(AXES.read(layout[key], _NO_SHELF)), None) for key in _ONE_AXIS if key in layout}
    changes |= {key: _pinned(getattr(block, key), inner) for key, inner in layout.items() if isinstance(inner, dict)}
    if "cliques" in layout:
        changes["cliques"] = {clique[0]: clique for clique in map(names, layout["cliques"])}
    pinned = replace(block, **changes)
    require(layout_of(pinned) == layout, f"the block of {listed(block.variables)} is not as it was saved")
    return pinned


def write_analysis(analysis: Analysis, pattern: Pattern) -> Record:
    options = (field for field in fields(Choices) if field.name != "kept")
    chosen = {
        field.name: value for field in options if (value := getattr(analysis.choices, field.name)) != field.default
    }
    return {
        "options": chosen,
        "pattern": PATTERN.write(pattern, _NO_SHELF),
        "sizes": {plate: int(size) for plate, size in analysis.sizes.items() if plate not in BUILT_IN_SIZES},
        "decisions": DECISIONS.write(analysis.decisions, _NO_SHELF),
    }


def read_analysis(stored: Record, graph: Graph, layouts: Sequence[Record], inherited: Mapping[int, Block]) -> Outline:
    """The algebra is derived again, for the saved blocks. The `inherited` ones are those of an earlier stage."""
    pattern = PATTERN.read(stored["pattern"], _NO_SHELF)
    sizes = {plate: typed(size, int) for plate, size in stored["sizes"].items()}
    choices = Choices(**{name: _option(value) for name, value in stored["options"].items()})
    require(choices.method in METHODS, "the method is unknown")
    own = [layout for number, layout in enumerate(layouts) if number not in inherited]
    splits = {
        name: tuple(axis.plate for axis in AXES.read(each["split"], _NO_SHELF))
        for each in own
        for name in each["variables"]
    }
    groups = tuple(names(layout["variables"]) for layout in own)
    points = tuple(name for layout in layouts for name in names(layout["points"]))
    method = "vb" if points else choices.method  # so that the file says which they are, and not the method's rule
    pins: dict[str, Any] = {"point": points, "blocks": groups, "independent": tuple(splits.items())}
    forced = replace(choices, method=method, kept=tuple(inherited.values()), **pins)
    found = {block.variables: block for block in analyse(graph, pattern, sizes, forced).blocks}
    require(len(found) == len(layouts), "an unknown has no block")
    blocks = tuple(_pinned(found[names(layout["variables"])], layout) for layout in layouts)
    analysis = analyse(graph, pattern, sizes, replace(choices, blocks=(), kept=blocks))
    decisions = DECISIONS.read(stored["decisions"], _NO_SHELF)
    return Outline(Compiler(graph), pattern, replace(analysis, blocks=blocks, decisions=decisions, choices=choices))


def _option(value: Any) -> Any:
    return tuple(map(_option, value)) if isinstance(value, list | tuple) else value
