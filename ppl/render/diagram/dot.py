"""A scene as DOT, for Graphviz to lay out. Its clusters cannot overlap, so a plate that crosses one is written out."""

import json
from collections.abc import Iterator

from ppl.errors import printable
from ppl.render.diagram.scene import MUTED, NOTE_SIZE, PLATE_SIZE, Enclosure, Node, Scene
from ppl.render.diagram.text import Text


def to_dot(scene: Scene) -> str:
    crossing = [plate for plate in scene.plates if any(map(plate.crosses, scene.plates))]
    nodes = {
        number: _node(node, [plate for plate in crossing if number in plate.members])
        for number, node in enumerate(scene.nodes)
    }
    lines = ['node [style=filled, width=0.5, height=0.5, margin="0.04,0.02"];', "edge [arrowsize=0.7];"]
    lines += _nested([plate for plate in scene.plates if plate not in crossing], nodes)
    lines += [f"{_id(scene.nodes[parent].name)} -> {_id(scene.nodes[child].name)};" for parent, child in scene.edges]
    for node in scene.nodes:
        for tag in (tag for tag in node.tags if tag.role == "step"):
            lines.append(
                f"{_id(node.name)} -> {_id(node.name)} [label={_label(_plain(tag.text))}, fontsize={NOTE_SIZE}];"
            )
    return "\n".join([f"digraph {_id(scene.title)} {{", *(f"  {line}" for line in lines), "}", ""])


def _nested(plates: list[Enclosure], nodes: dict[int, str]) -> Iterator[str]:
    """The outermost plate as a cluster with all that it holds, and then the rest."""
    if not plates:
        yield from nodes.values()
        return
    *others, outer = plates
    inner = [plate for plate in others if plate.members[0] in outer.members]
    yield f"subgraph {_id(f'cluster_{outer.name}_{outer.members[0]}')} {{"
    yield f"  label={_label(_plain(outer.text))}; labelloc=b; labeljust=r; fontsize={PLATE_SIZE + 2};"
    yield f'  style=rounded; color="{MUTED}";'
    yield from (f"  {line}" for line in _nested(inner, {number: nodes[number] for number in outer.members}))
    yield "}"
    outside = {number: line for number, line in nodes.items() if number not in outer.members}
    yield from _nested([plate for plate in others if plate not in inner], outside)


def _node(node: Node, unboxed: list[Enclosure]) -> str:
    lines = [node.symbol.text(), *(f"~ {_plain(tag.text)}" for tag in node.tags if tag.role == "distribution")]
    lines += [f"in {_plain(plate.text)}" for plate in unboxed]
    if node.text:
        look = f"label={_label(*lines)}, peripheries={2 if node.kind == 'deterministic' else 1}"
    else:
        # Graphviz keeps no room for a label beside a point, and may set it across the border of a cluster.
        look = f'label={_label(*lines, "●")}, shape=plain, style=solid, fontcolor="{node.stroke}"'
    return f'{_id(node.name)} [{look}, color="{node.stroke}", fillcolor="{node.fill}"];'


def _plain(text: Text) -> str:
    return "".join("_" * (run.lowered and run.characters != ",") + run.characters for run in text.runs)


def _id(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities in a label."""
    return json.dumps("\n".join(printable(line).replace("&", "&amp;") for line in lines), ensure_ascii=False)
