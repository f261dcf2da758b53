"""q(rest | g) for members that are independent given g: each is integrated by adaptive quadrature.

A member's discrete latents are enumerated. In each joint state, its one or two numbers are integrated on nodes about
their own mode, so a sharp likelihood is as accurate as a flat one. With no members, this is just the log joint at g.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppl.blocks.base.block import volume
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.refinement import Split, member_of
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.inference.batch import BATCH
from ppl.inference.coordinates import Coordinates
from ppl.inference.refine.conditional import NODE, Values
from ppl.inference.refine.gradients import gradient_of
from ppl.inference.refine.laplace import Gaussian, ModeSearch
from ppl.inference.refine.merging import Merged
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref, add, mul, terms_of, total
from ppl.ir.rewrite import transform
from ppl.numerics.arrays import Array
from ppl.numerics.softmax import one_hot, softmax

SHARE = "\0share of a node"
NUMBERS_IN_CHUNK = 2**19
# The nodes are even in t, at z = STRETCH sinh(t / STRETCH) sds from the mode, so they reach far into a long tail.
STRETCH = 4.0
# By the count of a member's numbers: how many nodes lie on each side of the mode, and their spacing in t.
RULES = {0: (0, 1.0), 1: (8, 0.8), 2: (5, 1.0)}
SEARCH = ModeSearch(spacing=1.0, lengths=(1.0, 0.2), shortest_step=1.5, most_rescaling=3.0, most_rounds=30)


class Rule(NamedTuple):
    """A trapezoid rule for about a standard normal: nodes of shape (count, size), and the sides of their cells."""

    nodes: Array
    widths: Array

    @staticmethod
    def of(size: int) -> Rule:
        reach, spacing = RULES[size]
        t = spacing * np.array(list(product(range(-reach, reach + 1), repeat=size)), float)
        t = t[np.linalg.norm(t, axis=1) <= 1.1 * spacing * reach]
        return Rule(STRETCH * np.sinh(t / STRETCH), spacing * np.cosh(t / STRETCH))


class MemberRows(NamedTuple):
    """Terms that each read one member: their sum over `axes`, and the matrix that adds those rows into members."""

    log_density: Expr
    axes: tuple[Axis, ...]
    adding: Any
    mean: Expr
    """The mean of their sum over all rows, given the probability `SHARE` of each member's nodes."""


class Members:
    """The arrays of a solve have the axes (members, states, points), and then the nodes and the numbers of a member."""

    def __init__(self, merged: Merged, split: Split, start: Values, spread: Values) -> None:
        """`start` has a typical value of each latent, and `spread` its standard deviation once it is unconstrained."""
        graph, self.plate = merged.joint.graph, split.plate
        self.data, joint, merges = merged
        self.selectors, numbers = (
            [u for n in split.rest if (u := joint.unknowns[n]).is_selector is k] for k in (True, False)
        )
        self.coordinates = Coordinates(numbers, self.data, shared_axes=1)
        self.rule = Rule.of(self.coordinates.size)
        self.states = np.array(
            list(product(*(range(self.data.size(u.states) if u.states else 2) for u in self.selectors)))
        )
        shared, by_member = _parted(joint, split)
        self._shared, self.count = shared, self.data.size(self.plate) if self.plate else 0
        self._rows = [self._rows_of(member, expr) for member, expr in by_member.items()]
        self.originals = merges.get(self.plate or "", np.arange(self.count))
        """The member here that stands for each member of the unmerged plate."""
        own = (Axis(self.plate),) if self.plate else ()
        self._weights = evaluate(mul(*weights_of(own, graph, joint.weighted)), own, self.data)
        lineage = graph.lineage(self.plate) if self.plate else ()
        self._unweighted = replace(self.data, weights={p: w for p, w in self.data.weights.items() if p not in lineage})
        self._start = self._first_guess(start, spread)
        nodes = len(self.states) * len(self.rule.nodes)
        terms = [term for own in joint.terms.values() for term in own]
        whole = max(volume(term.summed, self.data.sizes) for term in terms)
        rows = max((volume(t.summed, self.data.sizes) for t in terms if not t.names.isdisjoint(split.rest)), default=0)
        rows += self.count
        self.work = whole + rows * (nodes + len(self.states) * 10 * self.coordinates.size)
        self.chunk = max(8, int(NUMBERS_IN_CHUNK / (whole + rows * nodes)))

    def _rows_of(self, member: Expr, expr: Expr) -> MemberRows:
        axes = tuple(sorted(member.axes))
        codes = evaluate(member, axes, self.data).astype(np.intp).ravel()
        adding = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (self.count, len(codes)))
        return MemberRows(expr, axes, adding, total(Ref(SHARE, (member, NODE, BATCH)) * expr, (*axes, NODE)))

    def _first_guess(self, start: Values, spread: Values) -> Gaussian:
        size, kept = self.coordinates.size, np.unique(self.originals, return_index=True)[1]
        centre = self.coordinates.vectors(start, (len(self.originals),))[kept]
        sds = np.concatenate(
            [centre[:, :0], *(spread[name][kept].reshape(self.count, -1) for name in self.coordinates.names)], 1
        )
        return Gaussian(centre[:, None, None], (sds[..., None] * np.eye(size))[:, None, None])

    def start_from(self, governing: Values) -> None:
        solved = self.solve(governing, 1)
        if np.isfinite(solved.elbos[0]):
            self._start = solved.about

    def solve(self, governing: Values, count: int) -> MemberConditional:
        values = _points_last(governing)
        elbos = np.array(
            evaluate(self._shared, [BATCH], Bindings(self.data, values=values, sizes={BATCH.plate: count}))
        )
        lead, size = (self.count, len(self.states), count), self.coordinates.size
        about = Gaussian(*(np.broadcast_to(x, lead + (size,) * rank) for rank, x in enumerate(self._start, 1)))
        if not self.plate:
            return MemberConditional(elbos, self, about, np.empty(0))
        log_density = partial(self._log_density, values)
        about = SEARCH.run(log_density, about)[0] if size else about
        logs = log_density(about.at(self.rule.nodes)) + np.log(self.rule.widths).sum(1)
        logs += (np.log(np.abs(about.axes[..., 0, 0])) if size == 1 else np.linalg.slogdet(about.axes)[1])[..., None]
        by_point = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf).transpose(1, 3, 0, 2).reshape(-1, self.count, count)
        probabilities, log_integrals = softmax(by_point, 0)
        return MemberConditional(elbos + self._weights @ log_integrals, self, about, probabilities.astype(np.float32))

    def is_rough(self, governing: Values, rng: np.random.Generator) -> bool:
        return False

    def gradient(self, governing: Values, count: int) -> tuple[Array, Values]:
        solved, values = self.solve(governing, count), _points_last(governing)
        found = [gradient_of(self._shared, values, Bindings(self.data, values=values, sizes={BATCH.plate: count}))]
        if self.plate:
            shares = solved.probabilities.swapaxes(0, 1) * self._weights[:, None, None]
            at_nodes = Bindings(self._at_nodes(values, solved.about.at(self.rule.nodes))[0], values={SHARE: shares})
            found += [gradient_of(rows.mean, values, at_nodes) for rows in self._rows]
        return solved.elbos, {name: np.moveaxis(np.sum([f[name] for f in found], 0), -1, 0) for name in governing}

    def _log_density(self, governing: Values, nodes: Array) -> Array:
        """The terms of each member at its nodes, in unconstrained coordinates."""
        members, states, count, each, _ = nodes.shape
        bindings, logs = self._at_nodes(governing, nodes)
        for rows in self._rows:
            by_row = evaluate(rows.log_density, (*rows.axes, NODE, BATCH), bindings)
            logs += (rows.adding @ by_row.reshape(rows.adding.shape[1], -1)).reshape(logs.shape)
        return logs.reshape(members, states, each, count).transpose(0, 1, 3, 2)

    def _at_nodes(self, governing: Values, nodes: Array) -> tuple[Bindings, Array]:
        """The values of all unknowns at the nodes, and the log volume of each, over (members, nodes, points)."""
        members, states, count, each, _ = nodes.shape
        values, logs = self.coordinates.values(
            nodes.transpose(0, 1, 3, 2, 4).reshape(members, states * each, count, -1 if nodes.size else 0)
        )
        values = {name: np.moveaxis(value, (1, 2), (-2, -1)) for name, value in values.items()}
        for selector, codes in zip(self.selectors, self.states.T, strict=True):
            values[selector.name] = np.broadcast_to(codes.repeat(each)[:, None], logs.shape)
        sizes = {BATCH.plate: count, NODE.plate: states * each}
        return Bindings(self._unweighted, values={**governing, **values}, sizes=sizes), logs


def _points_last(governing: Values) -> dict[str, Array]:
    return {name: np.ascontiguousarray(np.moveaxis(value, 0, -1)) for name, value in governing.items()}


@dataclass(frozen=True)
class MemberConditional:
    """Each member's posterior, as `probabilities` over (states and nodes, members, points) `about` its modes."""

    elbos: Array
    solver: Members
    about: Gaussian
    probabilities: Array
    gaps: float = 0.0

    def moments(self, name: str) -> tuple[Array, Array]:
        solver = self.solver
        p = (
            self.probabilities.reshape(len(solver.states), -1, *self.probabilities.shape[1:])
            .transpose(2, 0, 3, 1)
            .astype(float)
        )
        p /= p.sum((1, 3), keepdims=True)
        if name in solver.coordinates.names:
            values = solver.coordinates.values(self.about.at(solver.rule.nodes))[0][name]
            values = np.nan_to_num(values, posinf=0.0)
            mean = np.einsum("mspk,mspk...->mp...", p, values)
            var = np.einsum("mspk,mspk...->mp...", p, (values - mean[:, None, :, None]) ** 2)
        else:
            codes = solver.states[:, [selector.name for selector in solver.selectors].index(name)]
            mean = np.einsum("mspk,sc->mpc", p, one_hot(codes, codes.max() + 1))
            var = mean * (1 - mean)
        return mean[solver.originals].swapaxes(0, 1), var[solver.originals].swapaxes(0, 1)

    def draw(self, points: Array, rng: np.random.Generator) -> Values:
        """A number is drawn evenly from the cell of a node."""
        solver, members, points = self.solver, self.solver.originals[None], points[:, None]
        if not solver.plate:
            return {}
        cumulative = self.probabilities.cumsum(0)[:, members, points]
        picks = (cumulative < rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(0)
        states, nodes = np.divmod(picks, len(solver.rule.nodes))
        z = solver.rule.nodes[nodes] + solver.rule.widths[nodes] * rng.uniform(
            -0.5, 0.5, (*nodes.shape, solver.coordinates.size)
        )
        about = Gaussian(*(array[members, states, points] for array in self.about))
        values = solver.coordinates.values(about.at(z[..., None, :])[..., 0, :])[0]
        return values | {
            each.name: codes[states] for each, codes in zip(solver.selectors, solver.states.T, strict=True)
        }


def _parted(joint: LogJoint, split: Split) -> tuple[Expr, dict[Expr, Expr]]:
    """The log joint at the points: the part that reads no member, and the part that reads each subscript."""

    def at_points(node: Expr) -> Expr:
        if not (isinstance(node, Ref) and node.role == "value" and node.name in joint.unknowns):
            return node
        return node.rebuild((*node.at, *([NODE] if node.name in split.rest else []), BATCH))

    groups = defaultdict[Expr | None, list[Term]](list)
    for term in (term for terms in joint.terms.values() for term in terms):
        groups[None if term.names.isdisjoint(split.rest) else member_of(term, split.rest)].append(term)
    sums = {member: transform(_summed(terms, member, joint), at_points) for member, terms in groups.items()}
    return sums.get(None, add()), {member: expr for member, expr in sums.items() if member is not None}


def _summed(terms: Iterable[Term], member: Expr | None, joint: LogJoint) -> Expr:
    """Sum terms over all axes but the member's. Each function of unknowns is taken once: y f + (1 - y) f is f."""
    known = defaultdict[tuple[tuple[Expr, ...], tuple[Axis, ...]], list[Term]](list)
    for term in terms:
        unknown = tuple(filter(joint.expander.mentions_unknown, term.atoms))
        summed = tuple(axis for axis in term.summed if member is None or axis not in member.axes)
        known[unknown, summed] += map(Term.of, terms_of(mul(term.coefficient, *term.without(unknown).atoms)))
    return add(*(total(mul(sum_of(collect(parts)), *unknown), summed) for (unknown, summed), parts in known.items()))
