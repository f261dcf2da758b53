"""`Summary`: a fit on one screen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from ppl.blocks.base.sample import Sample
from ppl.conjugacy.analysis import Analysis
from ppl.errors import listed, printable
from ppl.inference.draws.mixing import complaint
from ppl.inference.problem import Refinement, Solution
from ppl.inference.response import correctable
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.accuracy import accuracy_of
from ppl.posterior.marginals.display import as_html, as_text
from ppl.posterior.reports.survivors import survivors
from ppl.posterior.reports.table import table_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Summary:
    """A table of a fit's marginals, with notes on how it was found."""

    title: str
    table: pd.DataFrame
    """A row for each entry shown: variable, entry, family, mean, sd, the low and high of an interval, accuracy."""
    omitted: dict[str, int]
    """The number of entries left out of each variable that is too large to show whole."""
    components: dict[str, list[object]]
    """The labels of the survivors, for each plate of mixture components or factors."""
    sizes: dict[str, int]
    cuts: tuple[str, ...] = ()
    """A sentence for each dependence that q leaves out."""
    response: tuple[str, ...] = ()
    """What linear response can correct, or has corrected."""
    sampling: tuple[str, ...] = ()
    """Whether a sampler's chains have mixed, and what was done to their draws."""
    accuracy: tuple[str, ...] = ()
    """How q was refined, and which means and spreads are not to be trusted."""
    probability: float = 0.95
    """The probability of the central intervals."""

    @property
    def _shown(self) -> pd.DataFrame:
        """The table, with the ends of the intervals headed by their levels."""
        levels = {"low": 50 - 50 * self.probability, "high": 50 + 50 * self.probability}
        return self.table.rename(columns={end: f"{level:.6g}%" for end, level in levels.items()})

    def _sections(self) -> dict[str, list[str]]:
        alive = [
            f"{plate}: {len(labels)} of {self.sizes[plate]} ({listed(labels)})"
            for plate, labels in self.components.items()
        ]
        omitted = [f"{name}: {count:,} entries" for name, count in self.omitted.items()]
        sections = {
            "Not shown; see fit[name].to_frame()": omitted,
            "Components in use": alive,
            "Accuracy": list(self.accuracy),
            "Dependences that q cuts": list(self.cuts),
            "Linear response": list(self.response),
            "Sampling": list(self.sampling),
        }
        return {title: lines for title, lines in sections.items() if lines}

    def __repr__(self) -> str:
        table = [as_text(self._shown)] if len(self.table) else []
        sections = ("\n  ".join([f"{title}:", *map(printable, lines)]) for title, lines in self._sections().items())
        return "\n\n".join([self.title, *table, *sections])

    def _repr_html_(self) -> str:
        sections = (
            f"<p>{escape(title)}:</p><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for title, lines in self._sections().items()
        )
        return f"<div><p><b>{escape(self.title)}</b></p>{as_html(self._shown)}{''.join(sections)}</div>"


def status(solution: Solution) -> str:
    name, is_exact, converged = solution.problem.graph.name, solution.is_exact, solution.converged
    if sample := solution.sample:
        return f"Fit of {name!r}: {sample.chains} x {sample.length:,} Gibbs draws, {'not ' * (not converged)}mixed"
    bound = "no bound" if solution.elbo is None else f"{_objective(solution)} {solution.elbo:,.3f}"
    if solution.estimate is not None:
        bound = f"log evidence {'' if is_exact else 'about '}{solution.estimate:,.3f}"
    sweeps = f"{'not ' * (not converged)}converged after {solution.sweeps} sweep{'s' * (solution.sweeps != 1)}"
    return f"Fit of {name!r}: {bound}, {'exact' if is_exact and converged else sweeps}"


def _objective(solution: Solution) -> str:
    """Name what the ELBO is. With Params it is a function of their values, and no evidence for the model."""
    unknowns = solution.problem.analysis.joint.unknowns
    if any(variable.name in unknowns for variable in solution.problem.graph.of_kind("param")):
        return "log-likelihood" if solution.is_exact else "bound on the log-likelihood"
    return "log evidence" if solution.is_exact else "bound"


def summarise(solution: Solution, posterior: JointPosterior, response: tuple[str, ...], probability: float) -> Summary:
    """`response` says what linear response has corrected, or could."""
    alive = survivors(posterior)
    sizes = {plate: posterior.size(plate) for plate in alive}
    summary = Summary(status(solution), *table_of(posterior, probability), alive, sizes, probability=probability)
    if solution.sample:
        return _with_diagnostics(summary, solution.sample, solution.problem.analysis)
    if refinement := solution.refinement:
        return replace(summary, accuracy=(_refined(refinement), *_doubts(solution, posterior)))
    doubts = _doubts(solution, posterior)
    return replace(summary, cuts=_cuts(solution.problem.analysis), response=response, accuracy=doubts)


def _refined(refinement: Refinement) -> str:
    split = refinement.split
    if not split.governing:
        return f"Refined: each member of {split.plate!r} is integrated by quadrature."
    rest = f"; {listed(split.rest)} solved at each" if split.rest else ""
    worth = f"{refinement.points:,} weighted points, worth {refinement.effective:,.0f} independent draws"
    return f"Refined: {listed(split.governing)} on {worth}{rest}."


def _doubts(solution: Solution, posterior: JointPosterior) -> tuple[str, ...]:
    """One line for the spreads that are left at mean field, and one for the means that a local bound may bias."""
    analysis = solution.problem.analysis
    found = {
        name: accuracy_of(posterior, [name]) for name in analysis.joint.unknowns if name in posterior.graph.variables
    }
    narrow = [name for name in correctable(solution.problem) if found.get(name) == "mean field"]
    biased = [name for name in found if name in analysis.bounded and found[name] in ("mean field", "linear response")]
    return (
        *([f"The spread of {listed(narrow)} is left at mean field, so it is likely too narrow."] if narrow else []),
        *([f"A local bound may bias the mean of {listed(biased)}."] if biased else []),
    )


def _with_diagnostics(summary: Summary, sample: Sample, analysis: Analysis) -> Summary:
    """A sampler cuts no dependence. What matters instead is whether it has mixed."""
    table, found = summary.table.assign(r_hat=np.nan, ess=np.nan), sample.diagnostics
    for name in found:
        rows, traced = table.index[table["variable"] == name], sample.arrays[f"traced {name}"].astype(np.intp)
        table.loc[rows[traced[traced < len(rows)]], ["r_hat", "ess"]] = np.column_stack(found[name])[traced < len(rows)]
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


def _cuts(analysis: Analysis) -> tuple[str, ...]:
    between = (f"{listed(d.left)} from {listed(d.right)}: {d.reason}" for d in analysis.decisions if not d.joined)
    within = (
        f"{listed(block.variables)} along {listed(axis.plate for axis in block.split)}: its members are kept apart"
        for block in analysis.blocks
        if block.split
    )
    return (*between, *within)
