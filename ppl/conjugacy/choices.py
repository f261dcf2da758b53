"""What is settled about the blocks before the search for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ppl.blocks.base.block import Block
from ppl.conjugacy.method import MEAN_FIELD, Method
from ppl.distributions import Jeffreys
from ppl.distributions.constraints import REAL, REAL_VECTOR
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph, Variable


@dataclass(frozen=True)
class Choices:
    """The method, and what the user has said about the blocks of q."""

    method: Method = MEAN_FIELD
    blocks: tuple[tuple[str, ...], ...] = ()
    """Variables that must form exactly these blocks."""
    independent: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Variables, each with plates that q must split it along."""
    kept: tuple[Block, ...] = field(default=(), hash=False)
    """Blocks of an earlier fit, whose factors are to be read as they are."""
    point: tuple[str, ...] = ()
    """Variables that get point estimates, besides those that the method gives one."""
    likelihood_power: float = 1.0
    """What a sampler raises the density of each observed variable to, given its parents."""
    collapse: bool | tuple[str, ...] = False
    """The Dirichlet variables to integrate out, or whether to take all that can be."""
    deflated: tuple[str, ...] = ()
    """Gaussian variables that a first attempt found too ill-conditioned for an ordinary block."""
    refine: bool = False
    """Whether to improve on the blocks' own q where that is affordable, by refinement or else by linear response."""
    governing: tuple[str, ...] = ()
    """Variables that break conjugacy, and are left to refinement. The analyser fills this in."""
    alternatives: tuple[Method, ...] = field(default=(), compare=False)
    """The other methods, which advice may offer when this one refuses the model."""

    @staticmethod
    def of(
        graph: Graph,
        method: Method = MEAN_FIELD,
        blocks: Iterable[Iterable[str]] | None = None,
        independent: Mapping[str, Iterable[str]] | None = None,
        point: Iterable[str] | None = None,
        collapse: bool | Iterable[str] | None = None,
        refine: bool | None = None,
        **others: object,
    ) -> Choices:
        """Return the choices that these options of `fit` and `derive` make, checked."""
        for name in others:
            raise ModelError(f"There is no option `{name}=`. See help(ppl.Model.fit).")
        blocks, independent = blocks or (), independent or {}
        if not _is_list(blocks) or not all(map(_is_list, blocks)):
            raise ModelError(f"`blocks=` takes lists of names, such as [['mu', 'tau']], but got {blocks!r}.")
        if not isinstance(independent, Mapping) or not all(map(_is_list, independent.values())):
            raise ModelError(f"`independent=` maps names to plates, such as {{'w': ['d']}}, but got {independent!r}.")
        if point is not None and not _is_list(point):
            raise ModelError(f"`point=` takes a list of names, such as ['tau'], but got {point!r}.")
        if not (collapse is None or isinstance(collapse, bool) or _is_list(collapse)):
            raise ModelError(f"`collapse=` takes True or a list of names, such as ['theta'], but got {collapse!r}.")
        if not (refine is None or isinstance(refine, bool)):
            raise ModelError(f"`refine=` takes True or False, but got {refine!r}.")
        tables = tuple(collapse) if isinstance(collapse, Iterable) else ()
        for option, names in (
            ("collapse", [*tables]),
            ("point", [*(point or ())]),
            ("blocks", [name for group in blocks for name in group]),
            ("independent", [*independent]),
        ):
            for name in names:
                if graph[name].kind not in ("latent", "param") or names.count(name) > 1:
                    raise ModelError(f"`{option}=` takes latent variables, each at most once, which {name!r} is not.")
        for name, plates in independent.items():
            own = [axis.plate for axis in graph[name].axes]
            if strangers := [plate for plate in plates if plate not in own]:
                raise ModelError(f"`independent=` splits {name!r} along {strangers[0]!r}, but it has {listed(own)}.")
        if not method.estimates:
            _check_improper_spreads(graph, point or ())
        return Choices(
            method,
            tuple(map(tuple, blocks)),
            tuple((name, tuple(independent[name])) for name in sorted(independent)),
            collapse=tables or collapse is True,
            point=tuple(sorted(point or ())),
            refine=method == MEAN_FIELD and (not (blocks or independent) if refine is None else refine),
        )


def _check_improper_spreads(graph: Graph, points: Iterable[str]) -> None:
    """Refuse a prior 1 / x on the spread of latent values: the data stays possible at 0, where it has no integral."""
    for scale in graph.of_kind("latent"):
        if isinstance(scale.distribution, Jeffreys) and scale.name not in points:
            uses = [
                (child, key)
                for child in graph.of_kind("latent", "observed")
                for distribution in child.distributions
                for key, argument in distribution.arguments.items()
                if scale.name in graph.inline(argument).names
            ]
            needed = graph.ancestry(variable.name for variable in graph.of_kind("observed"))
            children = [child.name for child, _ in uses if child.name in needed]
            if children and all(child.kind == "latent" and _is_spread(child, key) for child, key in uses):
                raise ModelError(
                    f"The posterior of {scale.name!r} is improper whatever the data: it has a Jeffreys prior, and is "
                    f"only the spread of the latent {listed(children)}. Give it a proper prior, such as a HalfCauchy "
                    "on a standard deviation."
                )


def _is_spread(variable: Variable, key: str) -> bool:
    assert variable.distribution is not None
    return variable.distribution.support in (REAL, REAL_VECTOR) and key not in ("mean", "df")


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
