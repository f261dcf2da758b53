"""A sample of the rows of large data, on which a search is cheap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.conjugacy.batches import Batching, why_tied
from ppl.data.subsets import Subsets
from ppl.errors import ModelError
from ppl.inference.problem import Problem
from ppl.thresholds import thresholds

# A sample that is more than this share of the data saves too little.
LARGEST_SHARE = 0.25


def sample_of(problem: Problem, rng: np.random.Generator) -> Problem | None:
    """Return the problem on enough rows to learn the shared unknowns from, if those are far fewer than all."""
    wanted = thresholds.fewest_searched_rows
    if wanted > LARGEST_SHARE * problem.observations:
        return None
    batching, is_chain = _cut(problem)
    if batching is None:
        return None
    members = problem.data.size(batching.plate)
    rows = max(problem.data.size(plate) for plate in batching.plates)
    share = max(wanted / rows, thresholds.sampled_per_unknown * batching.parameters / problem.observations)
    if share > LARGEST_SHARE or (count := int(share * members)) < 2:
        return None
    chosen = (
        rng.integers(members - count) + np.arange(count) if is_chain else np.sort(rng.choice(members, count, False))
    )
    return problem.on(Subsets(problem.graph, problem.data.dataset, batching.plate, batching.owners).of(chosen)[0])


def _cut(problem: Problem) -> tuple[Batching | None, bool]:
    """Find a plate of independent members, or else one that only chains run along, and say which it is."""
    try:
        return problem.compiler.batching(problem.analysis), False
    except ModelError:
        graph = problem.graph
    unchained = replace(graph, variables={name: replace(v, first=None) for name, v in graph.variables.items()})
    for plate in (variable.plates[-1] for variable in graph.variables.values() if variable.first):
        is_plain = not graph.plates[plate].within and all(other.within != plate for other in graph.plates.values())
        if is_plain and not why_tied(unchained, plate, {}):
            return Batching(problem.analysis, plate, {}), True
    return None, False
