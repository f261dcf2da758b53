"""Telling a model's author why it is not conjugate, and what would be.

There is no table of advice. Small changes are made to a copy of the model, and one is offered only if it then matches.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ppl import distributions
from ppl.blocks.base.block import Block, CoupledMembers, Refusal, first_match
from ppl.blocks.kinds import KINDS, UNAPPROXIMATED
from ppl.conjugacy.bounds import with_bounds
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import LogJoint, Pattern, log_joint
from ppl.conjugacy.marking import marked
from ppl.conjugacy.markov_blanket import Occurrence, occurrences_of
from ppl.conjugacy.method import Method
from ppl.distributions import Distribution
from ppl.distributions.constraints import Constraint
from ppl.errors import Error, NotConjugateError, listed
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Delta, Expr, Ref, lift, mul
from ppl.ir.rewrite import walk
from ppl.ir.text import as_text

# The priors worth suggesting, the best known first.
_PRIORS: tuple[type[Distribution], ...] = (
    distributions.Gamma,
    distributions.InverseGamma,
    distributions.Beta,
    distributions.Dirichlet,
    distributions.Normal,
    distributions.Wishart,
    distributions.InverseWishart,
    distributions.LogNormal,
)
_MOST_OFFERED, _MOST_TRIED = 2, 4


@dataclass(frozen=True)
class _Change:
    advice: str
    size: int
    """How far it takes the model from what was written."""
    variables: tuple[Variable, ...]


class Unmatched(NotConjugateError):
    """A variable fits no kind of block. Advice is slow to find, so it is sought only if nothing else will do."""

    def __init__(self, explained: Callable[[], NotConjugateError]) -> None:
        self.explained = explained


def not_conjugate(name: str, refusal: Refusal, joint: LogJoint, methods: Iterable[Method]) -> NotConjugateError:
    if joint.unknowns[name].support.discrete and not joint.unknowns[name].is_selector:
        is_gap = joint.graph[name].kind == "observed"
        return NotConjugateError(
            f"{name!r} is an unknown count{' where its data is missing' * is_gap}, which is not supported. Make it a "
            "Categorical over the possible counts, and select their values from ppl.Data."
        )
    if refusal.at is None:
        return NotConjugateError(f"{name!r} cannot be given a posterior: {refusal.reason}.")
    child = joint.graph[refusal.at.source]
    written = " and ".join(f"`{_written(distribution)}`" for distribution in child.distributions)
    where = f"The density of {child.name!r}, {written}, has a term in `{as_text(mul(*refusal.at.atoms))}`"
    if isinstance(refusal, CoupledMembers):
        return NotConjugateError(
            f"{name!r} is conjugate one member at a time, but this structure is not supported. "
            f"{where}, and {refusal.reason}."
        )
    advice = " ".join(_advice(joint.graph[name], refusal.at, joint, methods))
    return NotConjugateError(f"{name!r} is not conjugate. {where}, and {refusal.reason}. {advice}")


def _written(distribution: Distribution) -> str:
    positional = {name for name, parameter in distribution.parameters().items() if not parameter.keyword}
    arguments = (("" if key in positional else f"{key}=") + as_text(at) for key, at in distribution.arguments.items())
    return f"{type(distribution).__name__}({', '.join(arguments)})"


def _advice(variable: Variable, found: Occurrence, joint: LogJoint, methods: Iterable[Method]) -> Iterator[str]:
    child, before = joint.graph[found.source], _unmatched(joint)
    involved = [joint.graph[name] for name in sorted(mul(*found.atoms).names & joint.unknowns.keys())]

    def remaining(*changed: Variable, **choices: Any) -> set[str] | None:
        """What is still not conjugate after a change, or `None` if the change does not help."""
        after = _unmatched_with(changed, joint, Choices(**choices))
        return after if after is not None and after <= before - {variable.name} else None

    def caveat(left: set[str]) -> str:
        return f" (though {listed(sorted(left))} would still need a change)." if left else "."

    tried = ((change, remaining(*change.variables)) for change in _changes(variable, child, joint.graph))
    working = sorted(
        ((c, left) for c, left in tried if left is not None), key=lambda pair: (len(pair[1]), pair[0].size)
    )
    for change, left in working[:_MOST_OFFERED]:
        yield change.advice + caveat(left)
    if not working:
        yield "No other prior, and no other way to pass it, makes it conjugate."
    if variable.kind == "observed":
        yield f"{variable.name!r} is latent only where its data is missing, so complete data would also do."
    # The fewer numbers lose their posteriors, the better.
    latent = sorted((v for v in involved if v.kind == "latent"), key=lambda v: (bool(v.first), len(v.axes)))
    for names in dict.fromkeys([*((v.name,) for v in latent[:_MOST_TRIED]), tuple(v.name for v in latent)]):
        if names and (after := remaining(point=names)) is not None:
            yield f"It fits with a point estimate, `point={list(names)!r}`" + caveat(after)
            break
    for sampler in (method for method in methods if method.draws and not method.collapses):
        if remaining(method=sampler) == set():
            yield f'`method="{sampler.name}"` samples the model as it is.'


def _changes(variable: Variable, child: Variable, graph: Graph) -> Iterator[_Change]:
    """Another prior, another spelling of the argument that it is in, or that argument without its functions."""
    own, density = variable.distribution, child.distribution
    if own is None or density is None or own.support.discrete or variable.first:
        return
    priors = [
        own,
        *(_example(kind, own) for kind in _PRIORS if kind is not type(own) and kind.support.rank == own.support.rank),
    ]
    name = as_text(variable.ref)
    for prior in (prior for prior in priors[1:] if prior.support is own.support):
        yield _Change(f"{_a(prior)} prior on `{name}` is conjugate here", 1, (replace(variable, distribution=prior),))
    is_only_use = sum(variable.name in other.parents for other in graph.variables.values()) == 1
    for parameter, (key, argument) in product(density.parameters().values(), density.arguments.items()):
        if key not in parameter.constraints or variable.name not in argument.names:
            continue
        bare = _bare(argument, variable.name)
        for prior, (spelling, constraint) in product(priors, parameter.constraints.items()):
            kept = prior.support is own.support and constraint is parameter.constraints[key]
            freed = (
                bare is not None
                and _within(prior.support, constraint)
                and (is_only_use or prior.support is own.support)
            )
            for new in dict.fromkeys([argument] * kept + [bare or argument] * freed):
                if (spelling, new) != (key, argument) or prior.support is not own.support:
                    arguments = {k: at for k, at in density.arguments.items() if k != key} | {spelling: new}
                    changed = replace(child, distribution=replace(density, arguments=arguments))
                    yield _Change(
                        f"{_a(prior)} prior on `{name}` is conjugate as `{spelling}={as_text(new)}`",
                        (prior is not own) + (prior.support is not own.support) + (spelling != key) + (new != argument),
                        (replace(variable, distribution=prior), changed),
                    )


def _a(prior: Distribution) -> str:
    name = type(prior).__name__
    return f"{'An' if name[0] in 'AEIOU' else 'A'} {name}"


def _within(support: Constraint, constraint: Constraint) -> bool:
    return (
        not constraint.discrete
        and support.rank <= constraint.rank
        and constraint.low <= support.low
        and support.high <= constraint.high
    )


def _bare(argument: Expr, name: str) -> Expr | None:
    """The one entry of a variable that a scalar argument is a function of, if it reads nothing else."""
    entries = {node for node in walk(argument) if isinstance(node, Ref) and node.name == name}
    entry = min(entries)
    return entry if len(entries) == 1 and (entry.names, entry.axes) == (argument.names, argument.axes) else None


def _example(kind: type[Distribution], like: Distribution) -> Distribution:
    """Conjugacy does not depend on the values of known arguments."""
    event = like.event[: kind.event_rank()]
    ranks = {name: parameter.constraint.rank for name, parameter in kind.parameters().items()}
    return kind({name: Delta(*event) if rank == 2 else lift(2) for name, rank in ranks.items()}, event)


def _unmatched(joint: LogJoint, kinds: list[type[Block]] = KINDS) -> set[str]:
    """The unknowns that are conjugate in no way."""
    sizes, unmatched = defaultdict[str, int](lambda: 2), set[str]()
    for names in joint.inseparable(joint.unknowns):
        group = tuple(joint.unknowns[name] for name in names)
        block = first_match(kinds, group, occurrences_of(names, joint), joint, sizes)
        if isinstance(block, Refusal) and not isinstance(block, CoupledMembers):
            unmatched.update(names)
    return unmatched


def _unmatched_with(changed: tuple[Variable, ...], joint: LogJoint, choices: Choices) -> set[str] | None:
    graph = replace(joint.graph, variables=joint.graph.variables | {variable.name: variable for variable in changed})
    observed = frozenset(variable.name for variable in graph.of_kind("observed"))
    absent, missing = observed.difference(joint.terms), observed.intersection(joint.unknowns)
    try:
        exact = log_joint(graph, Pattern(absent, missing, weighted=joint.weighted, unused=joint.unused))
        points = (name for name, unknown in joint.unknowns.items() if unknown.is_point and not unknown.is_drawn)
        chosen = marked(exact, replace(choices, point=(*choices.point, *points)))
        unmatched = _unmatched(chosen if choices.method.draws else with_bounds(chosen))
        # The others may lean on a bound or a grid, but what is called conjugate must need neither.
        inexact = _unmatched(exact, UNAPPROXIMATED) if changed else set()
        return unmatched | (inexact & {variable.name for variable in changed[:1]})
    except Error:
        return None
