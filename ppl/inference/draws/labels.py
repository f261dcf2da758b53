"""Undoing label switching, where the model cannot tell the members of a plate apart.

Each draw is permuted so that its assignments agree best with those of the draws so far. The posterior is the same under
every permutation, so this changes nothing that does not depend on the labels.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Axis, Binder, Delta, Expr, Member, Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.numerics.softmax import one_hot

ROWS_COMPARED = 4096


@dataclass(frozen=True)
class Symmetry:
    """A plate whose members can be relabelled with no change to the posterior."""

    plate: str
    selectors: tuple[str, ...]
    """The variables whose values are its members."""
    axes: Mapping[str, list[int]]
    """The positions of each variable's axes that lie on the plate."""
    guide: str
    """The selector by which draws are compared."""

    def permutation(self, values: Mapping[str, Array], counts: Array) -> Array:
        """The new label of each member. `counts` says how often each member of the guide has been in each state."""
        from scipy.optimize import linear_sum_assignment

        size, step = counts.shape[-1], -(-values[self.guide].size // ROWS_COMPARED)
        overlap = one_hot(values[self.guide].ravel()[::step], size).T @ counts.reshape(-1, size)[::step]
        # Counts are whole, so this only breaks ties, in favour of leaving a label alone.
        return np.asarray(linear_sum_assignment(overlap + np.eye(size) / (size + 1), maximize=True)[1])

    def permuted(self, values: Mapping[str, Array], labels: Array) -> dict[str, Array]:
        result = {name: labels[value] if name in self.selectors else value for name, value in values.items()}
        for name, positions in self.axes.items():
            for position in positions:
                result[name] = result[name].take(np.argsort(labels), position)
        return result


def symmetries(analysis: Analysis) -> list[Symmetry]:
    """One for each plate of components whose members the log joint treats alike."""
    graph, unknowns, found = analysis.graph, list(analysis.joint.unknowns.values()), dict[object, Symmetry]()
    for guide in (unknown for unknown in unknowns if unknown.states and unknown.axes):
        members = graph.plates[str(guide.states)].members
        plates = {plate.name for plate in graph.plates.values() if plate.members == members}
        axes = {u.name: [n for n, axis in enumerate(u.axes) if axis.plate in plates] for u in unknowns}
        nodes = {node for term in analysis.terms for atom in term.atoms for node in walk(atom)}
        has_components = any(axes.values()) and not axes[guide.name]
        if has_components and not any(_tells_apart(node, plates, analysis) for node in nodes):
            selectors = tuple(unknown.name for unknown in unknowns if unknown.states in plates)
            found.setdefault(members, Symmetry(str(guide.states), selectors, axes, guide.name))
    return list(found.values())


def _tells_apart(node: Expr, plates: set[str], analysis: Analysis) -> bool:
    """Whether it names a member, reads something known about one, or uses its position as a number."""
    if isinstance(node, Member):
        return node.plate in plates
    if isinstance(node, Ref) and node.role in ("value", "given", "seen"):
        variable = analysis.graph[node.name]
        on_plates = [at for axis, at in zip(variable.axes, node.at, strict=True) if axis.plate in plates]
        if _is_unknown(node, analysis.joint.unknowns):
            return not all(isinstance(at, Axis) for at in on_plates)
        return bool(on_plates) or variable.ranges_over in plates
    is_direct = any(isinstance(child, Axis) and child.plate in plates for child in node.children)
    return is_direct and not isinstance(node, Delta | Binder)


def _is_unknown(ref: Ref, unknowns: Mapping[str, Unknown]) -> bool:
    return ref.role == "value" and ref.name in unknowns
