"""The calls that add a variable to the open model."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from ppl.distributions import Distribution, Flat, Uniform, ordinal
from ppl.distributions.building import options_of, with_options
from ppl.distributions.censored import Censored
from ppl.distributions.constraints import MEMBER
from ppl.distributions.relative import Relative
from ppl.distributions.truncated import BOUNDS, Bounded
from ppl.errors import ModelError
from ppl.graph import scope
from ppl.graph.arguments import bind_distribution, name_arguments
from ppl.graph.expression import Expression, as_number, require_known
from ppl.graph.limits import HIGHEST_ORDER, check_variable
from ppl.graph.model import Graph, Kind, Variable, steps_back
from ppl.graph.names import checked_name, plate_of
from ppl.graph.noiseless import singular_step
from ppl.graph.plates import Plate
from ppl.ir.nodes import Axis, Const, Expr, is_comparison
from ppl.ir.rewrite import fresh_axis, substitute, walk


@dataclass(frozen=True)
class Unnamed:
    """A distribution that no variable has yet."""

    family: type[Distribution]
    given: Mapping[str, object]
    over: Plate | None

    def bound_to(self, variable: Variable, here: scope.Scope, may_be_singular: bool = False) -> Variable:
        declared = (self.family, variable.name, self.given, self.over, here)
        distribution, arrays = (singular_step(*declared) if may_be_singular else None) or bind_distribution(*declared)
        _check_ranges(variable, distribution, here.graph)
        here.graph.variables.update((array.name, array) for array in arrays)
        return replace(
            variable,
            axes=(*here.axes, *distribution.event[: self.family.support.rank]),
            distribution=distribution,
            ranges_over=distribution.event[0].plate if self.family.support is MEMBER else None,
        )


class Declaration:
    """A distribution class made callable in a model, as `Name("x", *arguments, observed=False)`."""

    def __init__(self, family: type[Distribution]) -> None:
        self.family = family
        self.__name__ = family.__name__
        self.__doc__ = family.__doc__
        self.__signature__ = _signature(family)

    def __call__(
        self, name: str, *arguments: Any, over: Plate | None = None, observed: bool = False, **keywords: Any
    ) -> Expression:
        here, variable = _begin(name, _random_kind(name, observed))
        unnamed = self._unnamed(f"{self.__name__} {name!r}", arguments, over, keywords)
        varies = any(isinstance(unnamed.given.get(key), Expression) for key in BOUNDS)
        if varies and not observed and issubclass(unnamed.family, Bounded) and not unnamed.family.support.discrete:
            return _between_bounds(unnamed, variable, here)
        return _finish(here, unnamed.bound_to(variable, here))

    def dist(self, *arguments: Any, over: Plate | None = None, **keywords: Any) -> Unnamed:
        """The distribution with no name, for a `Chain` or an `Ordered`."""
        return self._unnamed(f"{self.__name__}.dist", arguments, over, keywords)

    def _unnamed(
        self, title: str, arguments: tuple[Any, ...], over: Plate | None, keywords: Mapping[str, Any]
    ) -> Unnamed:
        given = name_arguments(self.family, title, arguments, keywords)
        is_uniform = self.family is Flat and len(given) == 2
        return Unnamed(Uniform if is_uniform else with_options(self.family, given), given, over)

    def __repr__(self) -> str:
        return f"ppl.{self.__name__}"


def Data(name: str, value: Any = None, *, over: Plate | tuple[Plate, ...] = ()) -> Expression:
    """Known numbers on the open plates and then on `over`, given here or to `fit`."""
    here, variable = _begin(name, "data")
    return _finish(here, replace(variable, axes=_axes_over(name, over, here), value=_known(name, value)))


def Param(name: str, init: Any = None, *, over: Plate | tuple[Plate, ...] = (), simplex: bool = False) -> Expression:
    """An unknown with no prior, set to maximise the ELBO.

    Its support follows from its use. With `simplex=True` it is probabilities, which add up to 1 along the last `over`.
    """
    here, variable = _begin(name, "param")
    if not isinstance(simplex, bool):
        raise ModelError(f"`simplex=` of Param {name!r} must be True or False, but got {simplex!r}.")
    if simplex and over == ():
        raise ModelError(f"Param {name!r} is a simplex, so it needs `over=`, the plate along which it adds up to 1.")
    axes = _axes_over(name, over, here)
    return _finish(here, replace(variable, axes=axes, value=_known(name, init), is_simplex=simplex))


def Ordered(name: str, distribution: Unnamed, *, over: Plate, observed: bool = False) -> Expression:
    """Independent draws of a distribution of one number, given that they increase along `over`."""
    here, variable = _begin(name, _random_kind(name, observed))
    family = distribution.family if isinstance(distribution, Unnamed) else None
    if family is None or family.event_rank() or family.support.discrete or issubclass(family, Censored):
        raise ModelError(
            f"Ordered {name!r} takes the `.dist(...)` of one continuous number, such as ppl.Normal.dist(0.0, sd=5.0)."
        )
    variable = Unnamed(ordinal.Ordered.of(family, ()), distribution.given, over).bound_to(variable, here)
    if isinstance(prior := variable.distribution, ordinal.Ordered) and not prior.is_exchangeable:
        require_fixed(f"The arguments of Ordered {name!r} differ along its plate, so they", variable.reads, here.graph)
    return _finish(here, variable)


def Chain(
    name: str, first: Unnamed, step: Callable[..., Unnamed], observed: bool = False, *, order: int | None = None
) -> Expression:
    """A Markov chain along the innermost open plate, which restarts in each member of the outer ones.

    Args:
        name: The variable's name.
        first: The distribution of each first value, such as `ppl.Categorical.dist(start)`. For a vector with no
            prior, it is `ppl.Flat.dist(over=plate)`.
        step: Takes the previous values, the latest first, and gives the distribution of the next. In a latent chain,
            a normal step may have a singular covariance.
        observed: Whether data will be given for it.
        order: How many previous values there are. By default, as many as `step` has arguments.
    """
    here, variable = _begin(name, _random_kind(name, observed))
    if not here.plates:
        raise ModelError(f"Chain {name!r} needs an open plate to run along.")
    if not isinstance(first, Unnamed) or not callable(step):
        raise ModelError(
            f"Chain {name!r} takes a `.dist(...)`, and then a function from the previous value to another."
        )
    variable = replace(variable, order=_order(name, step, order))
    before = dict(here.graph.variables)
    if first.family is Flat:  # constant in every entry, so it can start a vector too
        opening = replace(variable, axes=_axes_over(name, first.over or (), here), distribution=Flat({}))
    else:
        opening = first.bound_to(variable, here)
    here.graph.variables[name] = opening
    try:
        along = Axis(here.plates[-1])
        previous = (substitute(opening.ref, {along: steps_back(along, 1 + lag)}) for lag in range(variable.order))
        following = step(*(Expression(here.graph, value, opening.axes) for value in previous))
        if not isinstance(following, Unnamed):
            raise ModelError(f"The step of chain {name!r} must return a `.dist(...)`, but returned {following!r}.")
        chain = following.bound_to(variable, here, may_be_singular=not observed)
        if (chain.axes, chain.ranges_over) != (opening.axes, opening.ranges_over):
            raise ModelError(f"The first step of chain {name!r} and the later ones must range over the same plates.")
    except BaseException:
        here.graph.variables = before
        raise
    del here.graph.variables[name]  # so that it comes after the arrays that its step reads
    return _finish(here, replace(chain, first=opening.distribution))


def _order(name: str, step: Callable[..., Unnamed], order: int | None) -> int:
    parameters = inspect.signature(step).parameters.values()
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    order = max(1, len(required)) if order is None else order
    if not isinstance(order, Integral) or not 1 <= order <= HIGHEST_ORDER:
        raise ModelError(
            f"The order of chain {name!r} must be a whole number from 1 to {HIGHEST_ORDER}, but is {order!r}. For a "
            "longer memory, use a vector state with a singular covariance."
        )
    try:
        inspect.signature(step).bind(*range(order))
    except TypeError:
        raise ModelError(f"The step of chain {name!r} must take {order} previous values, the latest first.") from None
    return int(order)


def Index(name: str, plate: Plate, value: Any = None) -> Expression:
    """A known member of `plate` for each entry of the open plates, given here or to `fit`. Use it to select."""
    here, variable = _begin(name, "index")
    target = plate_of(here.graph, plate, f"The second argument of Index {name!r}")
    return _finish(here, replace(variable, ranges_over=target.name, value=_known(name, value)))


def Deterministic(name: str, expression: Expression | float) -> Expression:
    """Name an expression, so that it is drawn and can be read from a fit. Plates that are not open come last."""
    here, variable = _begin(name, "deterministic")
    member = expression.variable if isinstance(expression, Expression) and expression.graph is here.graph else None
    if not (isinstance(expression, Expression) and member and member.ranges_over):
        expression = as_number(expression, here.graph)
    parents = here.graph.ancestors_of_rows([*variable.axes, *expression.axes])
    axes = tuple(axis for axis in dict.fromkeys((*variable.axes, *expression.axes)) if axis not in parents)
    node = substitute(expression.node, parents)
    return _finish(
        here, replace(variable, axes=axes, expression=node, ranges_over=member.ranges_over if member else None)
    )


def _begin(name: str, kind: Kind) -> tuple[scope.Scope, Variable]:
    here = scope.current(f"Variable {checked_name(name, 'variable')!r}")
    if name in here.graph.variables:
        raise ModelError(f"The model already has a variable named {name!r}. Give this one another name.")
    return here, Variable(name, kind, here.plates, here.axes)


def _finish(here: scope.Scope, variable: Variable) -> Expression:
    check_variable(variable, here.graph)
    _refuse_censored_parents(variable, here.graph)
    _refuse_comparisons_of_unknowns(variable, here.graph)
    here.graph.variables[variable.name] = variable
    return Expression(here.graph, variable.ref, variable.axes)


def _refuse_comparisons_of_unknowns(variable: Variable, graph: Graph) -> None:
    """A step in a density has no gradient. A fit can still be asked for such a comparison, or for a Deterministic."""
    for argument in variable.reads if variable.distribution else ():
        for node in filter(is_comparison, walk(graph.inline(argument))):
            require_known(Expression(graph, node, tuple(sorted(node.axes))), "A comparison")


def _between_bounds(unnamed: Unnamed, variable: Variable, here: scope.Scope) -> Expression:
    """A latent variable whose bounds vary, as a Deterministic of its position between them, which is the unknown."""
    given = {**unnamed.given, "relative": 1.0}
    hidden = _begin(f"{variable.name}.position", "latent")[1]
    hidden = Unnamed(Relative.of(unnamed.family, given), given, unnamed.over).bound_to(hidden, here)
    assert isinstance(hidden.distribution, Relative)
    return _finish(
        here, replace(variable, kind="deterministic", expression=hidden.distribution.value(_finish(here, hidden).node))
    )


def _check_ranges(variable: Variable, distribution: Distribution, graph: Graph) -> None:
    """Refuse censoring that is not a known fact about data, and bounds that a posterior could not keep to."""
    title, arguments = f"{type(distribution).__name__} {variable.name!r}", distribution.arguments
    if isinstance(distribution, Censored):
        if variable.kind != "observed":
            raise ModelError(f"{title} is censored, which only data can be. Add `observed=True`, or use `lower=`.")
        records = [arguments[key] for key in Censored.OPTIONS if key in arguments]
        require_fixed(f"`censored=` and `until=` of {title}", records, graph)
    bounded = distribution.inner if isinstance(distribution, Censored | ordinal.Ordered) else distribution
    for key, bound in bounded.bounds.items() if isinstance(bounded, Bounded) else ():
        if variable.kind == "latent" and not isinstance(bound, Const):
            raise ModelError(
                f"`{key}` of the latent {title} must be a plain number in a Chain, in an Ordered, or for a count."
            )
        if distribution.support.discrete and isinstance(bound, Const) and not bound.value.is_integer():
            raise ModelError(f"`{key}` of {title} must be a whole number, but got {bound.value:g}.")


def require_fixed(what: str, exprs: Iterable[Expr], graph: Graph) -> None:
    """Refuse expressions that read a latent variable or a Param."""
    for name in sorted(name for expr in exprs for name in graph.inline(expr).names):
        if name in graph.variables and graph[name].kind in ("latent", "param"):
            raise ModelError(f"{what} must be known, but {name!r} is not.")


def _refuse_censored_parents(variable: Variable, graph: Graph) -> None:
    """A censored record is only a bound, which a child would take for the truth."""
    for name in sorted(name for expr in variable.reads for name in graph.inline(expr).names if variable.distribution):
        parent = variable if name == variable.name else graph[name]
        if any(isinstance(each, Censored) for each in parent.distributions):
            raise ModelError(
                f"{variable.name!r} cannot depend on {name!r}, which is censored. Declare the true value as a latent "
                "variable that both read, and the record as a measurement of it."
            )


def _axes_over(name: str, over: Plate | tuple[Plate, ...], here: scope.Scope) -> tuple[Axis, ...]:
    axes = list(here.axes)
    for given in over if isinstance(over, tuple | list) else (over,):
        plate = plate_of(here.graph, given, f"`over=` of {name!r}")
        if plate.within:
            raise ModelError(f"{name!r} cannot be over {plate.name!r}, which is ragged. Open that plate instead.")
        axes.append(fresh_axis(plate.name, [*map(Axis, here.plates), *axes]))
    return tuple(axes)


def _random_kind(name: str, observed: object) -> Kind:
    if not isinstance(observed, bool):
        raise ModelError(
            f"`observed` of {name!r} is True or False. The data goes to fit: model.fit({{{name!r}: ...}})."
        )
    return "observed" if observed else "latent"


def _known(name: str, value: Any) -> Any:
    if isinstance(value, Expression | Plate):
        raise ModelError(f"The value of {name!r} must be known numbers or labels, but got {value!r}.")
    return value


def _signature(family: type[Distribution]) -> inspect.Signature:
    either, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter for parameter in family.declared().values() if parameter.constraints]
    positional = [
        inspect.Parameter(p.name, either, default=None if p.spellings else inspect.Parameter.empty)
        for p in parameters
        if not p.keyword
    ]
    names = [name for p in parameters for name in p.constraints if p.keyword or name != p.name]
    names += ["over"] * bool(family.event_rank()) + options_of(family)
    keywords = [inspect.Parameter(name, keyword, default=None) for name in names]
    observed = inspect.Parameter("observed", keyword, default=False)
    return inspect.Signature([inspect.Parameter("name", either), *positional, *keywords, observed])
