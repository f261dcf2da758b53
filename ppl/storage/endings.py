"""The last state of each chain, which a file with no rows keeps for forecasts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ppl.blocks.base.factor import Factor
from ppl.blocks.base.sample import Sample
from ppl.codegen.runtime.workspace import Workspace
from ppl.data.given import plates_of
from ppl.errors import DataError
from ppl.inference.problem import Solution
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.groups import SampledGroup
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import on_rows
from ppl.posterior.predict.steps import carried_forward, chains_along, ending
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.datasets import DATASET, read_dataset
from ppl.storage.forms import MASKS, names
from ppl.storage.rows import with_blanks, without_rows
from ppl.storage.stages import FACTOR, SAMPLE, read_factor


def endings_of(posterior: JointPosterior) -> dict[str, JointPosterior]:
    """The factors and the data on each plate with chains, both cut down to the last steps."""
    graph, found = posterior.graph, {}
    for plate in sorted({v.plates[-1] for v in graph.variables.values() if v.first} & posterior.dataset.labels.keys()):
        chains = chains_along(graph, plate, graph.variables)
        with suppress(DataError):  # an older file may have left a chain out
            last = ending(posterior, plate, chains, drawing=True)
            kept = carried_forward(posterior, chains)
            parents = last.dataset.parents.keys() & graph.lineage(plate)
            dataset = without_rows(last.dataset, graph, kept)
            dataset = replace(dataset, parents={**dataset.parents, **{p: last.dataset.parents[p] for p in parents}})
            factors = (_alone(f, on_rows(graph).difference(kept)) for f in last.factors if _lies_on(last, f, plate))
            found[plate] = JointPosterior(graph, dataset, tuple(factors))
    return found


def _lies_on(posterior: JointPosterior, fitted: FittedFactor, plate: str) -> bool:
    return any(plate in plates_of(posterior.graph[name]) for name in fitted.names)


def _alone(fitted: FittedFactor, hidden: frozenset[str]) -> FittedFactor:
    """A factor of last steps, less the other variables on the rows where its kind can drop them."""
    gone = hidden.intersection(fitted.block.variables)
    factor = (fitted.factor.without(gone) if gone else None) or fitted.factor
    return replace(fitted.only({*fitted.names} - gone), cache=_holding(fitted.cache.identity, factor))


def _holding(identity: object, factor: Factor) -> FactorCache:
    return FactorCache((identity, "last steps"), lambda: factor)


def write_endings(endings: Mapping[str, JointPosterior], solutions: Sequence[Solution], store: ArrayStore) -> Record:
    def part(fitted: FittedFactor) -> Record:
        factor = fitted.factor
        return {
            "stage": [solution is fitted.source for solution in solutions].index(True),
            "variables": list(fitted.names),
            "covered": MASKS.write(fitted.covered, store),
            "needed": MASKS.write({name: fitted.needed[name] for name in fitted.names if name in fitted.needed}, store),
            "sample": SAMPLE.write(factor, store) if isinstance(factor, Sample) else None,
            "arrays": None if isinstance(factor, Sample) else FACTOR.write(factor.arrays, store),
        }

    return {
        plate: {
            "data": DATASET.write(last.dataset, store),
            "parts": [part(fitted) for fitted in last.factors if _lies_on(last, fitted, plate)],
        }
        for plate, last in endings.items()
    }


def read_endings(
    stored: Record, posterior: JointPosterior, solutions: Sequence[Solution], store: ArrayStore
) -> dict[str, JointPosterior]:
    """Each ending takes the posterior's own factors for whatever its parts do not cover."""
    graph, found = posterior.graph, {}
    for plate, each in stored.items():
        dataset = read_dataset(each["data"], graph, store)
        blanks = Workspace(graph, with_blanks(dataset, graph))
        own = [_read_part(part, solutions[part["stage"]], blanks, store) for part in each["parts"]]
        factors: dict[FittedFactor, None] = {}
        for fitted in posterior.factors:
            same = [part for part in own if part.source is fitted.source and {*part.names} & {*fitted.names}]
            rest = {name for name in fitted.names if plate not in graph[name].plates}
            rest = rest.difference(*(part.names for part in same))
            factors |= dict.fromkeys([*same, *([fitted.only(rest)] if rest else [])])
        found[plate] = JointPosterior(graph, dataset, tuple(factors))
    return found


def _read_part(stored: Record, solution: Solution, blanks: Workspace, store: ArrayStore) -> FittedFactor:
    variables, analysis = names(stored["variables"]), solution.problem.analysis
    if stored["sample"] is None:
        (block,) = (block for block in analysis.blocks if variables[0] in block.variables)
        fitted = FittedFactor(
            block, _holding(block.name, read_factor(block, stored["arrays"], blanks, store)), variables
        )
    else:
        sample = SAMPLE.read(stored["sample"], store)
        fitted = FittedFactor(SampledGroup.of(blanks.graph, sample.variables), _holding("draws", sample), variables)
    covered, needed = (MASKS.read(stored[key], store) for key in ("covered", "needed"))
    require(all(mask.shape == (blanks.size(plate),) for plate, mask in covered.items()), "a mask does not fit")
    return replace(fitted, covered=covered, needed=needed, source=solution)
