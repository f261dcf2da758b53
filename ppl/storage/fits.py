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
from ppl.posterior.joint.withheld import Withheld, on_rows, row_plates
from ppl.posterior.marginals.corrected import Correction, uncorrected_rows
from ppl.posterior.update.likelihood_sites import sites_of_rows
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.datasets import DATASET, read_dataset
from ppl.storage.endings import endings_of, read_endings, write_endings
from ppl.storage.forms import ARRAY, MASKS, NAMES, TEXT, Field, by_name, names, optional, record
from ppl.storage.models import MODEL
from ppl.storage.rows import Selection, anonymous_plates, uniform, without_rows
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
    """An earlier stage keeps only what is read, and its rows only if what is read lies on them."""
    factors, hidden = [f for f in contents.posterior.factors if f.source is solution], on_rows(contents.posterior.graph)
    read, is_own = {name for factor in factors for name in factor.names}, solution is contents.solution
    if data and (is_own or read & hidden):
        return Selection.whole(solution)
    tied = read.union(*(factor.block.variables for factor in factors if not factor.sample))
    unknowns = solution.problem.analysis.joint.unknowns
    return Selection.without(solution, {name for name in unknowns if name in hidden or not (is_own or name in tied)})


def write_fit(contents: Contents, store: ArrayStore, data: bool) -> Record:
    own, whole, correction = contents
    posterior = whole if data else uncorrected_rows(whole)
    sources = {id(part.source): part.source for part in posterior.factors if part.source and part.source is not own}
    solutions, graph = [*sources.values(), own], posterior.graph
    selections = [_select(solution, contents, data) for solution in solutions]
    graphs = list({id(each): each for each in (graph, *(s.problem.graph for s in solutions))}.values())
    stages = [
        {"model": _position(s.problem.graph, graphs), **write_stage(s, selections[n], graph, solutions[:n], store)}
        for n, s in enumerate(solutions)
    ]
    dataset = posterior.dataset if data else without_rows(posterior.dataset, graph)
    digest = posterior.sites or (None if data else sites_of_rows(own, posterior, row_plates(graph)))
    parts = posterior.factors
    if not data:
        parts = tuple(replace(f, covered=uniform(f.covered, anonymous_plates(graph), dataset, True)) for f in parts)
    return {
        "digest": digest and _write_digest(digest, store),
        "models": [MODEL.write(each, store) for each in graphs],
        "stages": stages,
        "data": None if posterior.dataset is own.problem.dataset and not sources else DATASET.write(dataset, store),
        "parts": [stored for part in parts for stored in _write_part(part, solutions, selections, store)],
        "endings": write_endings(whole.endings or ({} if data else endings_of(whole)), solutions, store),
        "response": correction and RESPONSE.write(correction.response, store),
    }


def _position(item: object, among: Sequence[object]) -> int:
    return list(map(id, among)).index(id(item))


def _write_part(
    part: FittedFactor, solutions: list[Solution], selections: list[Selection], store: ArrayStore
) -> Iterator[Record]:
    """The records of a fitted factor. Its variables that are left out become a part of their own."""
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
                "covered": MASKS.write(part.covered, store),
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
    digest = _read_digest(document["digest"], own, store) if document["digest"] else None
    posterior = JointPosterior(graphs[0], dataset, parts, sites=digest)
    endings = read_endings(document["endings"], posterior, solutions, store)
    return Contents(own, replace(posterior, endings=endings), correction)


def _read_part(stored: Record, solution: Solution, store: ArrayStore) -> FittedFactor:
    variables, whole = names(stored["variables"]), JointPosterior.of(solution)
    if stored["response"] is not None:
        whole = Correction(solution, RESPONSE.read(stored["response"], store)).posterior
    (part,) = (part for part in whole.factors if {*variables} <= {*part.names})
    gone = FactorCache(part.cache.identity, Withheld(f"the posterior of {listed(variables)}"))
    covered = MASKS.read(stored["covered"], store)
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
