"""A stage is one solved problem: a model, its data, and the posterior of each block as named arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.sample import Sample
from ppl.codegen.runtime.workspace import Workspace
from ppl.conjugacy.refinement import Split
from ppl.errors import StorageError, listed
from ppl.graph.model import Graph
from ppl.inference.problem import Refinement, Solution
from ppl.posterior.joint.withheld import Withheld, row_plates
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.blocks import read_analysis, write_analysis
from ppl.storage.datasets import DATASET, WEIGHTS, read_dataset
from ppl.storage.forms import (
    ARRAY,
    BOOLEAN,
    INTEGER,
    MASKS,
    NAME_SET,
    NAMES,
    TEXT,
    Field,
    by_name,
    optional,
    or_withheld,
    record,
    typed,
)
from ppl.storage.rows import Selection, anonymous_plates, uniform, with_blanks, without_rows

FACTOR, COUNTED = or_withheld(ARRAY, "the observations along the chain"), or_withheld(ARRAY, WEIGHTS)
SAMPLE = record(
    partial(Sample, batch_axes=(), shape=()),
    variables=Field("variables", NAMES),
    binary=Field("binary", NAME_SET),
    thinned=Field("thinned", NAME_SET),
    stride=Field("stride", INTEGER),
    relabelled=Field("relabelled", by_name(INTEGER)),
    arrays=Field("arrays", by_name(ARRAY)),
)
SPLIT = record(
    Split,
    governing=Field("governing", NAMES),
    rest=Field("rest", NAMES),
    plate=Field("plate", optional(TEXT)),
    is_nested=Field("nested", BOOLEAN),
    is_gaussian=Field("gaussian", BOOLEAN),
)
REFINEMENT = record(
    lambda elbo, effective, **fields: Refinement(elbo=float(elbo), effective=float(effective), **fields),
    split=Field("split", SPLIT),
    sample=Field("sample", SAMPLE),
    elbo=Field("elbo", ARRAY),
    points=Field("points", INTEGER),
    effective=Field("effective", ARRAY),
)


def write_stage(
    solution: Solution, selection: Selection, graph: Graph, earlier: Sequence[Solution], store: ArrayStore
) -> Record:
    """`graph` is the user's model, which says what the rows are."""
    problem, blocks, sample, refinement = solution.problem, [], solution.sample, solution.refinement
    blanks = Workspace(problem.graph, with_blanks(problem.data.dataset, problem.graph))
    for block in problem.analysis.blocks:
        factor = selection.factors.get(block.name)
        if factor and type(factor) is not type(block.prepare(blanks)):
            raise StorageError(f"The posterior of {listed(block.variables)} is in a form that a file cannot hold.")
        origin = next((number for number, each in enumerate(earlier) if block in each.problem.analysis.blocks), None)
        arrays = factor and FACTOR.write(factor.arrays, store)
        blocks.append({"layout": block.stored_layout(), "from": origin, "arrays": arrays})
    dataset, needed = problem.dataset, problem.data.dataset.needed
    # The weights with 0 for each member that no observation depends on.
    counted: dict[str, Any] = {plate: problem.data.dataset.weights[plate] for plate in sorted(problem.pattern.unused)}
    if not selection.has_rows:
        dataset, anonymous = without_rows(dataset, graph), anonymous_plates(graph)
        used = {plate: 1.0 * (counted[plate] > 0) for plate in row_plates(graph) - anonymous if plate in counted}
        counted = uniform(counted, anonymous, dataset) | used
        needed = {n: np.broadcast_to(True, mask.shape) if n in selection.hidden else mask for n, mask in needed.items()}
    refinement = refinement and replace(refinement, sample=refinement.sample.without(selection.hidden))
    return {
        **write_analysis(problem.analysis, problem.pattern),
        "data": DATASET.write(dataset, store),
        "counted": COUNTED.write(counted, store),
        "needed": MASKS.write(needed, store),
        "blocks": blocks,
        "sample": sample and SAMPLE.write(sample.without(selection.hidden), store),
        "refinement": optional(REFINEMENT).write(refinement, store),
        "history": store.put(np.array(solution.history, float)),
        "estimate": optional(ARRAY).write(None if solution.estimate is None else np.array(solution.estimate), store),
        "unscored": solution.unscored,
        "converged": bool(solution.converged),
    }


def read_stage(stored: Record, graph: Graph, earlier: Sequence[Solution], store: ArrayStore) -> Solution:
    dataset = read_dataset(stored["data"], graph, store)
    counted = replace(dataset, weights={**dataset.weights, **COUNTED.read(stored["counted"], store)})
    counted = replace(counted, needed=MASKS.read(stored["needed"], store))
    layouts = [each["layout"] for each in stored["blocks"]]
    inherited = {
        number: _block_named(earlier[each["from"]], each["layout"]["variables"])
        for number, each in enumerate(stored["blocks"])
        if each["from"] is not None
    }
    problem = read_analysis(stored, graph, layouts, inherited).on(dataset, counted)
    blanks = Workspace(graph, with_blanks(counted, graph))
    factors = {
        block.name: read_factor(block, each["arrays"], blanks, store)
        for block, each in zip(problem.analysis.blocks, stored["blocks"], strict=True)
    }
    history = tuple(map(float, store.arrays[stored["history"]["array"]]))
    sample = optional(SAMPLE).read(stored["sample"], store)
    converged, unscored = typed(stored["converged"], bool), typed(stored["unscored"], int)
    refinement = optional(REFINEMENT).read(stored["refinement"], store)
    estimate = optional(ARRAY).read(stored.get("estimate"), store)
    estimate = None if estimate is None else float(estimate)
    return Solution(problem, factors, history, converged, unscored, sample, refinement, estimate)


def read_factor(block: Block, stored: Record | None, blanks: Workspace, store: ArrayStore) -> Any:
    if stored is None:
        return Withheld(f"the posterior of {listed(block.variables)}")
    store.require_backed(blanks.size(axis.plate) for unknown in block.unknowns for axis in unknown.axes)
    blank, arrays = block.prepare(blanks), FACTOR.read(stored, store)
    shapes = (array.shape[: len(blank.shape)] for array in arrays.values() if not isinstance(array, Withheld))
    require(
        all(shape == blank.shape for shape in shapes), f"the posterior of {listed(block.variables)} does not fit it"
    )
    return replace(blank, arrays=arrays)


def _block_named(solution: Solution, variables: Sequence[str]) -> Block:
    return {block.variables: block for block in solution.problem.analysis.blocks}[tuple(variables)]
