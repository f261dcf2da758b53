"""`Summary`: a fit on one screen."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.joint import weights_of
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.data.given import plates_of
from ppl.data.labels import label_at
from ppl.errors import listed, printable
from ppl.factors.base import Array
from ppl.factors.sample import Sample
from ppl.graph.model import Variable
from ppl.inference.gibbs.mixing import complaint
from ppl.inference.problem import Solution
from ppl.ir.nodes import BIT, Axis, Ref, Sum, factors_of, mul
from ppl.ir.rewrite import walk
from ppl.results.beliefs.belief import Belief
from ppl.results.beliefs.scene import Scene
from ppl.results.beliefs.withheld import is_readable
from ppl.results.posteriors.corrected import Correction, invitation
from ppl.results.posteriors.display import as_html, as_text
from ppl.results.posteriors.posterior import Posterior
from ppl.results.posteriors.quantity import Quantity

if TYPE_CHECKING:
    import pandas as pd

# A variable with more entries than this shows only its first few.
MOST_ROWS, FIRST_ROWS = 12, 3
# A selector with more probabilities than this is not solved just to count its members.
MOST_PROBABILITIES = 10**8


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    table: pd.DataFrame
    """A row for each entry shown: variable, entry, family, mean, sd, and the low and high of a 95% interval."""
    omitted: dict[str, int]
    """For each variable that is too large to show whole, how many entries are left out."""
    components: dict[str, list[object]]
    """For each plate of mixture components or factors, the labels of those that survived."""
    sizes: dict[str, int]
    cuts: tuple[str, ...] = ()
    """A sentence for each dependence that q leaves out."""
    response: tuple[str, ...] = ()
    """What linear response can correct, or has corrected."""
    sampling: tuple[str, ...] = ()
    """Whether a sampler's chains have mixed, and what was done to their draws."""

    def _sections(self) -> dict[str, list[str]]:
        survivors = [
            f"{plate}: {len(labels)} of {self.sizes[plate]} ({listed(labels)})"
            for plate, labels in self.components.items()
        ]
        omitted = [f"{name}: {count:,} entries" for name, count in self.omitted.items()]
        sections = {
            "Not shown; see fit[name].to_frame()": omitted,
            "Components in use": survivors,
            "Dependences that q cuts, which makes intervals too narrow": list(self.cuts),
            "Linear response": list(self.response),
            "Sampling": list(self.sampling),
        }
        return {title: lines for title, lines in sections.items() if lines}

    def __repr__(self) -> str:
        table = [as_text(self.table)] if len(self.table) else []
        sections = ("\n  ".join([f"{title}:", *map(printable, lines)]) for title, lines in self._sections().items())
        return "\n\n".join([self.title, *table, *sections])

    def _repr_html_(self) -> str:
        sections = (
            f"<p>{escape(title)}:</p><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for title, lines in self._sections().items()
        )
        return f"<div><p><b>{escape(self.title)}</b></p>{as_html(self.table)}{''.join(sections)}</div>"


def status(solution: Solution) -> str:
    name, is_exact, converged = solution.problem.graph.name, solution.problem.analysis.is_exact, solution.converged
    if sample := solution.sample:
        return f"Fit of {name!r}: {sample.chains} x {sample.length:,} Gibbs draws, {'not ' * (not converged)}mixed"
    bound = "no bound" if solution.bound is None else f"{'log evidence' if is_exact else 'bound'} {solution.bound:,.3f}"
    sweeps = f"{'not ' * (not converged)}converged after {solution.sweeps} sweeps"
    return f"Fit of {name!r}: {bound}, {'exact' if is_exact and converged else sweeps}"


def summarise(solution: Solution, belief: Belief, correction: Correction | None) -> Summary:
    alive: dict[str, Array] = {}
    for plate, mask in (*_chosen(belief), *_varying(belief)):
        members = belief.graph.plates[plate].members
        alive[members] = alive.get(members, False) | mask
    components = {
        plate: [label_at(belief.dataset.labels[plate], k) for k in np.flatnonzero(mask).tolist()]
        for plate, mask in alive.items()
    }
    summary = Summary(status(solution), *_entries(belief), components, {plate: belief.size(plate) for plate in alive})
    if solution.sample:
        return _with_diagnostics(summary, solution.sample, solution.problem.analysis)
    response = correction.notes() if correction else invitation(solution)
    return replace(summary, cuts=_cuts(solution.problem.analysis), response=response)


def _entries(belief: Belief) -> tuple[pd.DataFrame, dict[str, int]]:
    import pandas as pd

    rows, omitted = [], dict[str, int]()
    for variable in (v for v in belief.graph.of_kind("latent", "param") if belief.is_proper(v.name)):
        posterior = Posterior.named(belief, variable.name)
        entries = int(np.prod([belief.size(plate) for plate in posterior.dims]))
        is_sampled = entries <= 10_000 and not variable.ranges_over
        shown = entries if entries <= MOST_ROWS else FIRST_ROWS * is_sampled
        shown *= is_readable(belief, variable.name)
        omitted |= {variable.name: entries - shown} if shown < entries else {}
        for *labels, mean, sd, low, high in posterior.head(shown).itertuples(index=False) if shown else ():
            rows.append((variable.name, ", ".join(map(str, labels)), posterior.family, mean, sd, low, high))
    return pd.DataFrame(rows, columns=["variable", "entry", "family", "mean", "sd", "low", "high"]), omitted


def _with_diagnostics(summary: Summary, sample: Sample, analysis: Analysis) -> Summary:
    """A sampler cuts no dependence. What matters instead is whether it has mixed."""
    table, found = summary.table.assign(r_hat=np.nan, ess=np.nan), sample.diagnostics
    for name in found:
        rows = table.index[table["variable"] == name]
        table.loc[rows, ["r_hat", "ess"]] = np.column_stack(found[name])[: len(rows)]
    draws = sample.length * sample.chains
    notes = [complaint(sample, analysis) or "The chains agree."]
    notes += [
        f"Label switching on {plate!r} was undone: {count:,} of {draws:,} draws were permuted to match the rest."
        for plate, count in sample.relabelled.items()
        if count
    ]
    if sample.thinned:
        notes.append(
            f"To save memory, {listed(sorted(sample.thinned))} kept one draw in {sample.stride:,}. Means and standard "
            "deviations are over all draws; intervals, samples and expressions use those kept."
        )
    return replace(summary, table=table.round({"ess": 0}), sampling=tuple(notes))


def _chosen(belief: Belief) -> Iterator[tuple[str, Array]]:
    """A state of a repeated latent category survives if about one member or more is expected to be in it."""
    for variable in (v for v in belief.graph.of_kind("latent") if is_readable(belief, v.name)):
        if variable.ranges_over and variable.axes and 0 < _probabilities(belief, variable) <= MOST_PROBABILITIES:
            weights = mul(*weights_of(variable.axes, belief.graph, frozenset(belief.dataset.weights)))
            probabilities = Quantity.named(belief, variable.name).marginal().mean()
            counts = np.tensordot(Scene(belief).value(weights, variable.axes), probabilities, len(variable.axes))
            yield variable.ranges_over, counts >= 0.5


def _probabilities(belief: Belief, selector: Variable) -> int:
    """How many numbers q holds for a selector and those that it is joint with; 0 if it has no factor."""
    blocks = (belief.parts[origin].block for origin in belief.origins(selector.name) if isinstance(origin, int))
    states = (
        [block.unknown(name).states for name in block.variables]
        for block in blocks
        if isinstance(block, EnumeratedBlock)
    )
    joint = max((math.prod(belief.size(plate or BIT) for plate in each) for each in states), default=1)
    return (belief.origins(selector.name) != ["prior"]) * joint * math.prod(map(belief.size, plates_of(selector)))


def _varying(belief: Belief) -> Iterator[tuple[str, Array]]:
    """A term of a sum of products of latents survives if one of them varies by more than its own uncertainty."""
    graph, found = belief.graph, dict[tuple[str, int], Axis]()
    for variable in graph.of_kind("latent", "observed"):
        for node in (node for node in walk(graph.inline(variable.log_density())) if isinstance(node, Sum)):
            refs = [
                f for f in factors_of(node.body) if isinstance(f, Ref) and f.names and graph[f.name].kind == "latent"
            ]
            for axis in node.bound:
                along = {(ref.name, ref.at.index(axis)): axis for ref in refs if axis in ref.at}
                found |= along if len({name for name, _ in along}) > 1 else {}
    for (name, position), axis in found.items():
        if belief.origins(name) != ["prior"] and is_readable(belief, name):
            marginal = Quantity.named(belief, name).marginal()
            mean, var = (
                np.moveaxis(a, position, 0).reshape(belief.size(axis.plate), -1)
                for a in (marginal.mean(), marginal.var())
            )
            yield axis.plate, (mean.var(1) if mean.shape[1] > 1 else mean[:, 0] ** 2) > np.nan_to_num(var).mean(1)


def _cuts(analysis: Analysis) -> tuple[str, ...]:
    between = (f"{listed(d.left)} from {listed(d.right)}: {d.reason}" for d in analysis.decisions if not d.joined)
    within = (
        f"{listed(block.variables)} along {listed(axis.plate for axis in block.split)}: its members are kept apart"
        for block in analysis.blocks
        if block.split
    )
    return (*between, *within)
