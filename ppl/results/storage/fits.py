"""A whole fit as a document. One from `infer` rests on the stages that it came from, as well as on its own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ppl.errors import listed
from ppl.inference.problem import Solution
from ppl.inference.response import Response
from ppl.results.beliefs.belief import Belief, Digest, Part
from ppl.results.beliefs.tables import Tables
from ppl.results.beliefs.tied import Tied
from ppl.results.beliefs.withheld import Withheld
from ppl.results.new_data.digesting import digest_of_rows
from ppl.results.posteriors.corrected import Correction
from ppl.results.storage.datasets import read_dataset, write_dataset
from ppl.results.storage.models import read_model, write_model
from ppl.results.storage.rows import Selection, described_by, row_plates, rows_in_disguise, without_rows
from ppl.results.storage.shelf import Record, Shelf, names, require, typed
from ppl.results.storage.stages import read_stage, write_stage


class Contents(NamedTuple):
    """What a `Fit` is made of."""

    solution: Solution
    belief: Belief
    correction: Correction | None


class _Gone(Withheld):
    """Gives no factor, since it was left out. Its fit can be saved again, so it knows its stage."""

    def __init__(self, variables: Iterable[str], solution: Solution) -> None:
        super().__init__(f"the posterior of {listed(variables)}")
        self.solution = solution


def _source(part: Part) -> tuple[Solution, Response | None]:
    """The stage that a part of a belief comes from, and the linear response that ties its blocks, if one does."""
    solve: Any = part.tables.solve
    if isinstance(part.block, Tied):
        plain, _, response = solve.args
        return _source(plain.parts[0])[0], response
    return solve.solution, None


def _select(solution: Solution, contents: Contents, data: bool) -> Selection:
    """An earlier stage keeps only what is read, and its rows only if that is recomputed from them."""
    blocks, parts = solution.problem.analysis.blocks, [p for p in contents.belief.parts if _source(p)[0] is solution]
    read = {name for part in parts for name in (part.names if solution.sample else part.block.variables)}
    disguised, is_own = rows_in_disguise(solution, contents.belief.graph), solution is contents.solution
    if data and (is_own or read & disguised):
        gone = (block for block in blocks if isinstance(solution.factors[block.name], Withheld))
        return Selection(True, frozenset(name for block in gone for name in block.variables if name in disguised))
    unread = {name for block in blocks for name in block.variables if not is_own and name not in read}
    return Selection(False, frozenset(disguised | unread))


def write_fit(contents: Contents, shelf: Shelf, data: bool) -> Record:
    own, belief, correction = contents
    sources = {id(solution): solution for solution, _ in map(_source, belief.parts) if solution is not own}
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
        "models": [write_model(graph, shelf) for graph in graphs],
        "stages": stages,
        "data": None if belief.dataset is own.problem.dataset and not sources else write_dataset(dataset, shelf),
        "parts": [record for part in belief.parts for record in _write_part(part, solutions, selections, shelf)],
        "response": correction and _write_response(correction.response, shelf),
    }


def _position(item: object, among: Sequence[object]) -> int:
    return list(map(id, among)).index(id(item))


def _write_part(part: Part, solutions: list[Solution], selections: list[Selection], shelf: Shelf) -> Iterator[Record]:
    """Its variables that are left out become a part of their own."""
    solution, response = _source(part)
    stage = _position(solution, solutions)
    hidden = part.names if isinstance(part.tables.solve, Withheld) else selections[stage].hidden
    for is_withheld in (False, True):
        if variables := [name for name in part.names if (name in hidden) is is_withheld]:
            yield {
                "stage": stage,
                "variables": variables,
                "covered": shelf.put_all(part.covered),
                "response": response and _write_response(response, shelf),
                "withheld": is_withheld,
            }


def read_fit(document: Record, shelf: Shelf) -> Contents:
    graphs, solutions = [read_model(record, shelf) for record in document["models"]], list[Solution]()
    for record in document["stages"]:
        solutions.append(read_stage(record, graphs[record["model"]], solutions, shelf))
    own = solutions[-1]
    dataset = own.problem.dataset if document["data"] is None else read_dataset(document["data"], graphs[0], shelf)
    parts = tuple(_read_part(record, solutions[record["stage"]], shelf) for record in document["parts"])
    for part in parts:
        require(
            all(mask.shape == (dataset.size(plate),) for plate, mask in part.covered.items()), "a mask does not fit"
        )
    correction = None if document["response"] is None else Correction(own, _read_response(document["response"], shelf))
    digest = _read_digest(document["digest"], own, shelf) if document.get("digest") else None
    return Contents(own, Belief(graphs[0], dataset, parts, digest=digest), correction)


def _read_part(record: Record, solution: Solution, shelf: Shelf) -> Part:
    variables, whole = names(record["variables"]), Belief.of(solution)
    if record["response"] is not None:
        whole = Correction(solution, _read_response(record["response"], shelf)).belief
    (part,) = (part for part in whole.parts if {*variables} <= {*part.names})
    tables = Tables(part.tables.identity, _Gone(variables, solution)) if record["withheld"] else part.tables
    return Part(part.block, tables, variables, {plate: shelf.get(mask) for plate, mask in record["covered"].items()})


def _write_digest(digest: Digest, shelf: Shelf) -> Record:
    sites = {name: [[list(key), shelf.put(site)] for key, site in own.items()] for name, own in digest.sites.items()}
    return {"kept": sorted(digest.kept), "sites": sites, "constant": shelf.put(digest.constant)}


def _read_digest(record: Record, solution: Solution, shelf: Shelf) -> Digest:
    problem, kept = solution.problem, frozenset(names(record["kept"]))
    sites = {name: {names(key): shelf.get(site) for key, site in own} for name, own in record["sites"].items()}
    for block in (block for block in problem.analysis.blocks if block.name in sites):
        for key, site in sites[block.name].items():
            shape = tuple(problem.data.size(axis.plate) for axis in block.axes(key))
            require(site.shape == shape, "a sum of the rows does not fit its block")
    return Digest(kept, sites, float(shelf.get(record["constant"])))


def _write_response(response: Response, shelf: Shelf) -> Record:
    return {
        "variables": list(response.names),
        "direct": shelf.put(response.direct),
        "settled": shelf.put(response.settled),
        "refused": dict(response.refused),
    }


def _read_response(record: Record, shelf: Shelf) -> Response:
    refused = {name: typed(reason, str) for name, reason in record["refused"].items()}
    return Response(names(record["variables"]), shelf.get(record["direct"]), shelf.get(record["settled"]), refused)
