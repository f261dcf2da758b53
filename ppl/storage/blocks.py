"""What pins the blocks of q, so that a release that would choose others still reads these arrays rightly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ppl.blocks.base.block import Block
from ppl.blocks.base.layout import read_axes
from ppl.conjugacy.analysis import Analysis, analyse
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import Pattern
from ppl.conjugacy.method import MEAN_FIELD
from ppl.conjugacy.partition import Decision
from ppl.errors import listed
from ppl.graph.model import Graph
from ppl.inference.methods import DRIVERS
from ppl.inference.problem import Compiler, Outline
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.forms import BOOLEAN, NAME_SET, NAMES, TEXT, Field, many, names, record, row, typed

PATTERN = record(
    Pattern,
    absent=Field("absent", NAME_SET),
    missing=Field("gappy", NAME_SET),
    partly_missing=Field("torn", NAME_SET),
    weighted=Field("weighted", NAME_SET),
    unused=Field("idle", NAME_SET),
)
DECISIONS = many(row(Decision, left=NAMES, right=NAMES, joined=BOOLEAN, reason=TEXT))
# The tag in a file of each attribute of `Choices`. One that has its default value is not written.
OPTIONS = {
    "method": "method",
    "blocks": "blocks",
    "independent": "independent",
    "point": "point",
    "likelihood_power": "likelihood_power",
    "collapse": "collapse",
    "deflated": "deflated",
    "refine": "refine",
    "governing": "governing",
}
# None of these forms holds an array.
_NO_SHELF = ArrayStore()


def _pinned(block: Block, layout: Record) -> Block:
    pinned = block.with_layout(layout)
    require(pinned.stored_layout() == layout, f"the block of {listed(block.variables)} is not as it was saved")
    return pinned


def write_analysis(analysis: Analysis, pattern: Pattern) -> Record:
    values = {tag: getattr(analysis.choices, name) for tag, name in OPTIONS.items()}
    chosen = {tag: value for tag, value in values.items() if value != getattr(Choices(), OPTIONS[tag])}
    if chosen.pop("method", MEAN_FIELD).name != MEAN_FIELD.name:
        chosen["method"] = analysis.choices.method.name
    return {
        "options": chosen,
        "pattern": PATTERN.write(pattern, _NO_SHELF),
        **({"unmet": sorted(map(list, pattern.unmet))} if pattern.unmet else {}),
        "sizes": {plate: int(size) for plate, size in analysis.sizes.items() if plate not in BUILT_IN_SIZES},
        "decisions": DECISIONS.write(analysis.decisions, _NO_SHELF),
    }


def read_analysis(stored: Record, graph: Graph, layouts: Sequence[Record], inherited: Mapping[int, Block]) -> Outline:
    """The algebra is derived again, for the saved blocks. The `inherited` ones are those of an earlier stage."""
    pattern = replace(PATTERN.read(stored["pattern"], _NO_SHELF), partly_needed=frozenset(stored["needed"]))
    pattern = replace(pattern, unmet=frozenset((name, case) for name, case in map(names, stored.get("unmet", ()))))
    sizes = {plate: typed(size, int) for plate, size in stored["sizes"].items()}
    options = {OPTIONS[tag]: _option(value) for tag, value in stored["options"].items()}
    asked = options.pop("method", MEAN_FIELD.name), bool(options.get("collapse"))
    methods = [method for method in DRIVERS if (method.name, method.collapses) == asked]
    require(methods, "the method is unknown")
    choices = Choices(methods[0], **options)
    own = [layout for number, layout in enumerate(layouts) if number not in inherited]
    splits = {
        name: tuple(axis.plate for axis in read_axes(each["split"])) for each in own for name in each["variables"]
    }
    groups = tuple(names(layout["variables"]) for layout in own)
    points = tuple(name for layout in layouts for name in names(layout["points"]))
    method = MEAN_FIELD if points else choices.method  # the file says which they are, not the method's rule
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
