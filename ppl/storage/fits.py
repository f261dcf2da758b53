"""A whole fit as a document. One from `infer` rests on the stages that it came from, as well as on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ppl.errors import listed
from ppl.inference.problem import Solution
from ppl.inference.response import Response
from ppl.ir.statistics import Statistic
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.groups import ResponseGroup
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, LikelihoodSites
from ppl.posterior.joint.withheld import Withheld
from ppl.posterior.marginals.corrected import Correction
from ppl.posterior.update.likelihood_sites import sites_of_rows
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.datasets import read_dataset, write_dataset
from ppl.storage.forms import ARRAY, NAMES, TEXT, Field, by_name, names, optional, record
from ppl.storage.models import MODEL
from ppl.storage.rows import Selection, described_by, row_plates, rows_in_disguise, without_rows
from ppl.storage.stages import read_stage, write_stage

RESPONSE = record(
    Response,
    names=Field("variables", NAMES),
    direct=Field("direct", ARRAY),
    settled=Field("settled", ARRAY),
    refused=Field("refused", by_name(TEXT)),
)


class Contents(NamedTuple):
    """What a `Fit` is made of."""

    solution: Solution
    posterior: JointPosterior
    correction: Correction | None


def _select(solution: Solution, contents: Contents, data: bool) -> Selection:
    """An earlier stage keeps only what is read, and its rows only if that is recomputed from them."""
    blocks, parts = solution.problem.analysis.blocks, [p for p in contents.posterior.factors if p.source is solution]
    read = {name for part in parts for name in (part.names if solution.sample else part.block.variables)}
    disguised, is_own = rows_in_disguise(solution, contents.posterior.graph), solution is contents.solution
    if data and (is_own or read & disguised):
        gone = (block for block in blocks if isinstance(solution.factors[block.name], Withheld))
        return Selection(True, frozenset(name for block in gone for name in block.variables if name in disguised))
    unread = {name for block in blocks for name in block.variables if not is_own and name not in read}
    return Selection(False, frozenset(disguised | unread))


def write_fit(contents: Contents, store: ArrayStore, data: bool) -> Record:
    own, posterior, correction = contents
    sources = {id(part.source): part.source for part in posterior.factors if part.source and part.source is not own}
    solutions = [*sources.values(), own]
    selections = [_select(solution, contents, data) for solution in solutions]
    graphs = list({id(graph): graph for graph in (posterior.graph, *(s.problem.graph for s in solutions))}.values())
    described = list(map(described_by, solutions, selections))
    stages = []
    for number, (solution, selection) in enumerate(zip(solutions, selections, strict=True)):
        whole = solution.problem.dataset
        dataset = whole if selection.has_rows else without_rows(whole, posterior.graph, described[number])
        stage = write_stage(solution, selection, dataset, solutions[:number], store)
        stages.append({"model": _position(solution.problem.graph, graphs), **stage})
    dataset = (
        posterior.dataset if data else without_rows(posterior.dataset, posterior.graph, set[str]().union(*described))
    )
    digest = posterior.sites or (None if data else sites_of_rows(own, posterior, row_plates(posterior.graph)))
    return {
        "digest": digest and _write_digest(digest, store),
        "models": [MODEL.write(graph, store) for graph in graphs],
        "stages": stages,
        "data": None if posterior.dataset is own.problem.dataset and not sources else write_dataset(dataset, store),
        "parts": [stored for part in posterior.factors for stored in _write_part(part, solutions, selections, store)],
        "response": correction and RESPONSE.write(correction.response, store),
    }


def _position(item: object, among: Sequence[object]) -> int:
    return list(map(id, among)).index(id(item))


def _write_part(
    part: FittedFactor, solutions: list[Solution], selections: list[Selection], store: ArrayStore
) -> Iterator[Record]:
    """Its variables that are left out become a part of their own."""
    stage, response = (
        _position(part.source, solutions),
        part.block.response if isinstance(part.block, ResponseGroup) else None,
    )
    hidden = part.names if isinstance(part.cache.solve, Withheld) else selections[stage].hidden
    for is_withheld in (False, True):
        if variables := [name for name in part.names if (name in hidden) is is_withheld]:
            yield {
                "stage": stage,
                "variables": variables,
                "covered": store.put_all(part.covered),
                "response": optional(RESPONSE).write(response, store),
                "withheld": is_withheld,
            }


def read_fit(document: Record, store: ArrayStore) -> Contents:
    graphs, solutions = [MODEL.read(stored, store) for stored in document["models"]], list[Solution]()
    for stored in document["stages"]:
        solutions.append(read_stage(stored, graphs[stored["model"]], solutions, store))
    own = solutions[-1]
    dataset = own.problem.dataset if document["data"] is None else read_dataset(document["data"], graphs[0], store)
    parts = tuple(_read_part(stored, solutions[stored["stage"]], store) for stored in document["parts"])
    for part in parts:
        require(
            all(mask.shape == (dataset.size(plate),) for plate, mask in part.covered.items()), "a mask does not fit"
        )
    correction = None if document["response"] is None else Correction(own, RESPONSE.read(document["response"], store))
    digest = _read_digest(document["digest"], own, store) if document.get("digest") else None
    return Contents(own, JointPosterior(graphs[0], dataset, parts, sites=digest), correction)


def _read_part(stored: Record, solution: Solution, store: ArrayStore) -> FittedFactor:
    variables, whole = names(stored["variables"]), JointPosterior.of(solution)
    if stored["response"] is not None:
        whole = Correction(solution, RESPONSE.read(stored["response"], store)).posterior
    (part,) = (part for part in whole.factors if {*variables} <= {*part.names})
    gone = FactorCache(part.cache.identity, Withheld(f"the posterior of {listed(variables)}"))
    covered = {plate: store.get(mask) for plate, mask in stored["covered"].items()}
    return replace(part, cache=gone if stored["withheld"] else part.cache, names=variables, covered=covered)


def _write_digest(digest: LikelihoodSites, store: ArrayStore) -> Record:
    sites = {name: [[list(key), store.put(site)] for key, site in own.items()] for name, own in digest.natural.items()}
    return {"kept": sorted(digest.kept), "sites": sites, "constant": store.put(digest.constant)}


def _read_digest(stored: Record, solution: Solution, store: ArrayStore) -> LikelihoodSites:
    problem, kept = solution.problem, frozenset(names(stored["kept"]))
    sites = {
        name: {Statistic.spelled(names(key)): store.get(site) for key, site in own}
        for name, own in stored["sites"].items()
    }
    for block in (block for block in problem.analysis.blocks if block.name in sites):
        for key, site in sites[block.name].items():
            shape = tuple(problem.data.size(axis.plate) for axis in block.axes(key))
            require(site.shape == shape, "a sum of the rows does not fit its block")
    return LikelihoodSites(kept, sites, float(store.get(stored["constant"])))
