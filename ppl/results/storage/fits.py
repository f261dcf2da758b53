"""A whole fit as a document. One from `infer` rests on the stages that it came from, as well as on its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl.errors import listed
from ppl.inference.problem import Solution
from ppl.inference.response import Response
from ppl.results.beliefs.belief import Belief, Digest, Part
from ppl.results.beliefs.groups import Tied
from ppl.results.beliefs.tables import Tables
from ppl.results.beliefs.withheld import Withheld
from ppl.results.new_data.digesting import digest_of_rows
from ppl.results.posteriors.corrected import Correction
from ppl.results.storage.datasets import read_dataset, write_dataset
from ppl.results.storage.forms import ARRAY, NAMES, TEXT, by_name, names, optional, record
from ppl.results.storage.models import MODEL
from ppl.results.storage.rows import Selection, described_by, row_plates, rows_in_disguise, without_rows
from ppl.results.storage.shelf import Record, Shelf, require
from ppl.results.storage.stages import read_stage, write_stage

RESPONSE = record(
    lambda variables, **fields: Response(variables, **fields),
    {"variables": NAMES, "direct": ARRAY, "settled": ARRAY, "refused": by_name(TEXT)},
    variables=lambda response: response.names,
)


class Contents(NamedTuple):
    """What a `Fit` is made of."""

    solution: Solution
    belief: Belief
    correction: Correction | None


def _select(solution: Solution, contents: Contents, data: bool) -> Selection:
    """An earlier stage keeps only what is read, and its rows only if that is recomputed from them."""
    blocks, parts = solution.problem.analysis.blocks, [p for p in contents.belief.parts if p.source is solution]
    read = {name for part in parts for name in (part.names if solution.sample else part.block.variables)}
    disguised, is_own = rows_in_disguise(solution, contents.belief.graph), solution is contents.solution
    if data and (is_own or read & disguised):
        gone = (block for block in blocks if isinstance(solution.factors[block.name], Withheld))
        return Selection(True, frozenset(name for block in gone for name in block.variables if name in disguised))
    unread = {name for block in blocks for name in block.variables if not is_own and name not in read}
    return Selection(False, frozenset(disguised | unread))


def write_fit(contents: Contents, shelf: Shelf, data: bool) -> Record:
    own, belief, correction = contents
    sources = {id(part.source): part.source for part in belief.parts if part.source and part.source is not own}
    solutions = [*sources.values(), own]
    selections = [_select(solution, contents, data) for solution in solutions]
    graphs = list({id(graph): graph for graph in (belief.graph, *(s.problem.graph for s in solutions))}.values())
    described = list(map(described_by, solutions, selections))
    stages = []
    for number, (solution, selection) in enumerate(zip(solutions, selections, strict=True)):
        whole = solution.problem.dataset
        dataset = whole if selection.has_rows else without_rows(whole, belief.graph, described[number])
        stage = write_stage(solution, selection, dataset, solutions[:number], shelf)
        stages.append({"model": _position(solution.problem.graph, graphs), **stage})
    dataset = belief.dataset if data else without_rows(belief.dataset, belief.graph, set[str]().union(*described))
    digest = belief.digest or (None if data else digest_of_rows(own, belief, row_plates(belief.graph)))
    return {
        "digest": digest and _write_digest(digest, shelf),
        "models": [MODEL.write(graph, shelf) for graph in graphs],
        "stages": stages,
        "data": None if belief.dataset is own.problem.dataset and not sources else write_dataset(dataset, shelf),
        "parts": [stored for part in belief.parts for stored in _write_part(part, solutions, selections, shelf)],
        "response": correction and RESPONSE.write(correction.response, shelf),
    }


def _position(item: object, among: Sequence[object]) -> int:
    return list(map(id, among)).index(id(item))


def _write_part(part: Part, solutions: list[Solution], selections: list[Selection], shelf: Shelf) -> Iterator[Record]:
    """Its variables that are left out become a part of their own."""
    stage, response = _position(part.source, solutions), part.block.response if isinstance(part.block, Tied) else None
    hidden = part.names if isinstance(part.tables.solve, Withheld) else selections[stage].hidden
    for is_withheld in (False, True):
        if variables := [name for name in part.names if (name in hidden) is is_withheld]:
            yield {
                "stage": stage,
                "variables": variables,
                "covered": shelf.put_all(part.covered),
                "response": optional(RESPONSE).write(response, shelf),
                "withheld": is_withheld,
            }


def read_fit(document: Record, shelf: Shelf) -> Contents:
    graphs, solutions = [MODEL.read(stored, shelf) for stored in document["models"]], list[Solution]()
    for stored in document["stages"]:
        solutions.append(read_stage(stored, graphs[stored["model"]], solutions, shelf))
    own = solutions[-1]
    dataset = own.problem.dataset if document["data"] is None else read_dataset(document["data"], graphs[0], shelf)
    parts = tuple(_read_part(stored, solutions[stored["stage"]], shelf) for stored in document["parts"])
    for part in parts:
        require(
            all(mask.shape == (dataset.size(plate),) for plate, mask in part.covered.items()), "a mask does not fit"
        )
    correction = None if document["response"] is None else Correction(own, RESPONSE.read(document["response"], shelf))
    digest = _read_digest(document["digest"], own, shelf) if document.get("digest") else None
    return Contents(own, Belief(graphs[0], dataset, parts, digest=digest), correction)


def _read_part(stored: Record, solution: Solution, shelf: Shelf) -> Part:
    variables, whole = names(stored["variables"]), Belief.of(solution)
    if stored["response"] is not None:
        whole = Correction(solution, RESPONSE.read(stored["response"], shelf)).belief
    (part,) = (part for part in whole.parts if {*variables} <= {*part.names})
    gone = Tables(part.tables.identity, Withheld(f"the posterior of {listed(variables)}"))
    covered = {plate: shelf.get(mask) for plate, mask in stored["covered"].items()}
    return Part(part.block, gone if stored["withheld"] else part.tables, variables, covered, solution)


def _write_digest(digest: Digest, shelf: Shelf) -> Record:
    sites = {name: [[list(key), shelf.put(site)] for key, site in own.items()] for name, own in digest.sites.items()}
    return {"kept": sorted(digest.kept), "sites": sites, "constant": shelf.put(digest.constant)}


def _read_digest(stored: Record, solution: Solution, shelf: Shelf) -> Digest:
    problem, kept = solution.problem, frozenset(names(stored["kept"]))
    sites = {name: {names(key): shelf.get(site) for key, site in own} for name, own in stored["sites"].items()}
    for block in (block for block in problem.analysis.blocks if block.name in sites):
        for key, site in sites[block.name].items():
            shape = tuple(problem.data.size(axis.plate) for axis in block.axes(key))
            require(site.shape == shape, "a sum of the rows does not fit its block")
    return Digest(kept, sites, float(shelf.get(stored["constant"])))
