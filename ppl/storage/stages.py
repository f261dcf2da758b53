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
from ppl.data.dataset import Dataset
from ppl.errors import StorageError, listed
from ppl.graph.model import Graph
from ppl.inference.problem import Refinement, Solution
from ppl.inference.run import running
from ppl.posterior.joint.withheld import Withheld
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.blocks import read_analysis, write_analysis
from ppl.storage.datasets import WEIGHTS, read_dataset, write_dataset
from ppl.storage.forms import ARRAY, BOOLEAN, INTEGER, NAME_SET, NAMES, TEXT, Field, by_name, optional, record, typed
from ppl.storage.rows import Selection, with_blanks

# Arrays of a factor from which the observed values could be read back.
_ECHOES = ("past",)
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
    solution: Solution, selection: Selection, dataset: Dataset, earlier: Sequence[Solution], store: ArrayStore
) -> Record:
    """`dataset` is what is saved of its data."""
    problem, blocks = solution.problem, []
    blanks = Workspace(problem.graph, with_blanks(problem.data.dataset, problem.graph))
    for block in problem.analysis.blocks:
        arrays = _arrays(solution, block, blanks, selection.has_rows) if selection.keeps(block) else None
        origin = next((number for number, each in enumerate(earlier) if block in each.problem.analysis.blocks), None)
        blocks.append({"layout": block.stored_layout(), "from": origin, "arrays": arrays and store.put_all(arrays)})
    # The weights with 0 for each member that no observation depends on.
    unused = (plate for plate in sorted(problem.pattern.unused) if not isinstance(dataset.weights.get(plate), Withheld))
    counted = {plate: problem.data.dataset.weights[plate] for plate in unused}
    refinement = solution.refinement
    refinement = refinement and replace(refinement, sample=_blanked(refinement.sample, selection.hidden))
    return {
        **write_analysis(problem.analysis, problem.pattern),
        "data": write_dataset(dataset, store),
        "counted": store.put_all(counted),
        "needed": store.put_all(problem.data.dataset.needed),
        "blocks": blocks,
        "sample": solution.sample and SAMPLE.write(_blanked(solution.sample, selection.hidden), store),
        "refinement": optional(REFINEMENT).write(refinement, store),
        "history": store.put(np.array(solution.history, float)),
        "unscored": solution.unscored,
        "converged": bool(solution.converged),
    }


def _blanked(sample: Sample, hidden: frozenset[str]) -> Sample:
    """The `hidden` variables keep their shapes, on which the batches of the others' draws depend, and hold zeros."""
    keys = {f"{key} {name}" for name in hidden for key in ("draws", "mean", "var", "trace")} & sample.arrays.keys()
    return sample.having(**{**sample.arrays, **{key: np.broadcast_to(0.0, sample.arrays[key].shape) for key in keys}})


def _arrays(solution: Solution, block: Block, blanks: Workspace, has_rows: bool) -> dict[str, Any]:
    factor = solution.factors[block.name]
    if type(factor) is not type(block.prepare(blanks)):
        raise StorageError(f"The posterior of {listed(block.variables)} is in a form that a file cannot hold.")
    if has_rows:
        return dict(factor.arrays)
    if not factor.arrays:
        with running(solution.problem):
            factor = solution.problem.update(block, solution.factors)
    return {key: Withheld(key) if key in _ECHOES else array for key, array in factor.arrays.items()}


def read_stage(stored: Record, graph: Graph, earlier: Sequence[Solution], store: ArrayStore) -> Solution:
    dataset = read_dataset(stored["data"], graph, store)
    counted = replace(dataset, weights={**dataset.weights, **store.get_all(stored["counted"], WEIGHTS)})
    counted = replace(counted, needed=store.get_all(stored.get("needed", {}), "the gaps along {!r}"))
    layouts = [each["layout"] for each in stored["blocks"]]
    inherited = {
        number: _block_named(earlier[each["from"]], each["layout"]["variables"])
        for number, each in enumerate(stored["blocks"])
        if each["from"] is not None
    }
    problem = read_analysis(stored, graph, layouts, inherited).on(dataset, counted)
    blanks = Workspace(graph, with_blanks(counted, graph))
    factors = {
        block.name: _factor(block, each["arrays"], blanks, store)
        for block, each in zip(problem.analysis.blocks, stored["blocks"], strict=True)
    }
    history = tuple(map(float, store.arrays[stored["history"]["array"]]))
    sample = optional(SAMPLE).read(stored["sample"], store)
    converged, unscored = typed(stored["converged"], bool), typed(stored["unscored"], int)
    refinement = optional(REFINEMENT).read(stored.get("refinement"), store)
    return Solution(problem, factors, history, converged, unscored, sample, refinement)


def _factor(block: Block, stored: Record | None, blanks: Workspace, store: ArrayStore) -> Any:
    if stored is None:
        return Withheld(f"the posterior of {listed(block.variables)}")
    store.require_backed(blanks.size(axis.plate) for unknown in block.unknowns for axis in unknown.axes)
    blank, arrays = block.prepare(blanks), store.get_all(stored, "the observations along the chain")
    shapes = (array.shape[: len(blank.shape)] for array in arrays.values() if not isinstance(array, Withheld))
    require(
        all(shape == blank.shape for shape in shapes), f"the posterior of {listed(block.variables)} does not fit it"
    )
    return replace(blank, arrays=arrays)


def _block_named(solution: Solution, variables: Sequence[str]) -> Block:
    return {block.variables: block for block in solution.problem.analysis.blocks}[tuple(variables)]
