"""Means of nonlinear functions of one random quantity: in closed form where its family has one, else by quadrature."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ppl.blocks.base.algebra import (
    ExponentialFamily,
    MarginalParameter,
)
from ppl.blocks.base.sample import Empirical
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.terms import Term, sum_of
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import MvNormal, Normal, Wishart
from ppl.graph.model import Variable
from ppl.ir import nodes
from ppl.ir.matrices import Inverse, inverse
from ppl.ir.nodes import Axis, Binder, Expr, Ref, add, apply, exp, log, mul, same, total, where
from ppl.ir.rewrite import fresh_axis, replace_nodes, substitute
from ppl.ir.variational import ExpectedStatistic
from ppl.posterior.algebra.base import MomentRules
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.posterior import SPARE, JointPosterior

INFINITY = nodes.Const(float("inf"))


def mean_of_function(moments: MomentRules, expr: Expr) -> Expr:
    if isinstance(expr, Inverse):
        return _mean_of_inverse(moments, expr)
    _require_smooth(expr)
    core = core_of(moments, expr)
    if isinstance(expr, nodes.Pow) and isinstance(expr.base, Ref):
        with suppress(Inexact):
            is_finite, logarithm = log_mean_exp(moments, expr.exponent * log(expr.base), expr.base)
            return where(is_finite, exp(logarithm), INFINITY)
    if isinstance(expr, nodes.Apply) and expr.function == "exp" and is_normal(moments, expr.arguments[0]):
        (exponent,) = expr.arguments
        return exp(moments.mean(exponent) + moments.covariance(exponent, exponent) / 2)
    node = fresh_axis(quadrature.NODES, expr.axes)
    return total(quadrature.weight(node) * at_nodes(moments, core, node)(expr), [node])


def covariance_of_functions(moments: MomentRules, a: Expr, b: Expr) -> list[Term]:
    if a == b and isinstance(a, nodes.Pow) and isinstance(a.base, Ref):
        with suppress(Inexact):
            (_, first), (is_finite, second) = (
                log_mean_exp(moments, n * a.exponent * log(a.base), a.base) for n in (1, 2)
            )
            return [Term.of(where(is_finite, exp(second) - exp(2 * first), INFINITY))]
    _require_smooth(a, b)
    core, node = core_of(moments, a, b), fresh_axis(quadrature.NODES, a.axes | b.axes)
    put = at_nodes(moments, core, node)
    return [Term.of(quadrature.weight(node), *(put(each) - moments.mean(each) for each in (a, b))).over([node])]


def _require_smooth(*exprs: Expr) -> None:
    """Quadrature is far out for a step."""
    if any(nodes.is_comparison(factor) for expr in exprs for factor in nodes.factors_of(expr)):
        raise Inexact


def core_of(moments: MomentRules, *exprs: Expr) -> Expr:
    """The smallest part of these expressions that holds all their randomness."""

    def path(expr: Expr) -> list[Expr]:
        paths = [path(child) for child in expr.children if moments.sources(child)]
        is_whole = not paths or isinstance(expr, Ref | nodes.Delta)
        common = [] if is_whole else [part for part in paths[0] if all(part in other for other in paths)]
        return [expr, *(part for part in common if not (isinstance(expr, Binder) and part.axes & set(expr.bound)))]

    first, *others = map(path, exprs)
    common = [part for part in first if all(part in other for other in others)]
    if not common:
        raise Inexact
    return common[-1]


def at_nodes(moments: MomentRules, core: Expr, node: Axis) -> Callable[[Expr], Expr]:
    """What puts the quantiles of a random quantity in its place."""
    if is_normal(moments, core):
        value = moments.mean(core) + moments.covariance(core, core) ** 0.5 * quadrature.score(node)
    elif isinstance(core, Ref) and (number := _only_part(moments.posterior, core)) is not None:
        unknown = moments.posterior.factors[number].block.unknown(core.name)
        marginal = moments.posterior.factors[number].marginal(core.name)
        if unknown.support.discrete or isinstance(marginal, Empirical) or marginal.quantile(0.5) is None:
            raise Inexact
        value = ExpectedStatistic(str(number), quadrature.MarginalQuantiles(core.name), (*core.at, node))
    else:
        raise Inexact
    return lambda expr: moments.mean(replace_nodes(expr, {core: value}))


def is_normal(moments: MomentRules, expr: Expr, granted: str | None = None) -> bool:
    """Whether an expression is linear in variables that are jointly normal, or may be taken to be, as `granted` is."""
    random = [child for child in expr.children if moments.sources(child)]
    if not moments.sources(expr):
        return True
    if isinstance(expr, Ref):
        return not random and (expr.name == granted or _is_normal_variable(moments, expr.name))
    is_product = isinstance(expr, nodes.Mul) and (len(random) == 1 or moments.matched)
    return (is_product or moments.is_linear(expr)) and all(is_normal(moments, child, granted) for child in random)


def _is_normal_variable(moments: MomentRules, name: str) -> bool:
    posterior, variable = moments.posterior, moments.posterior.graph[name]
    for origin in posterior.origins(name):
        if origin == "prior":
            if not _is_normal_given_parents(moments, variable):
                return False
        elif isinstance(origin, int) and not posterior.is_point(name, origin):
            if scale := posterior.factors[origin].block.scale_of(name):
                if not (moments.matched or scale in moments.given):
                    return False
            elif posterior.factors[origin].marginal(name).family != "Normal":
                return False
    return True


def _is_normal_given_parents(moments: MomentRules, variable: Variable) -> bool:
    """Whether a variable is normal about a normal mean. A chain is, if each step is when the one before it is."""
    graph = moments.posterior.graph
    # Uncertain noise thickens the tails of every step to come, so a chain is never only taken to be normal.
    moments = replace(moments, matched=False) if variable.first else moments
    for prior in (each for each in variable.distributions if each.is_proper or each is not variable.first):
        if not isinstance(prior, Normal | MvNormal):
            return False
        is_scale_known = moments.matched or not moments.sources(graph.inline(prior.precision))
        if not (is_scale_known and is_normal(moments, graph.inline(prior.mean), granted=variable.name)):
            return False
    return bool(variable.distributions)


def _only_part(posterior: JointPosterior, ref: Ref) -> int | None:
    origin, *others = posterior.origins(ref.name)
    return origin if isinstance(origin, int) and not others else None


def family_of(
    posterior: JointPosterior, ref: Ref, number: int | None = None
) -> tuple[ExponentialFamily, dict[str, Expr], tuple[Axis, ...]]:
    """The family of a variable's posterior, and its parameters at the entry, over the event axes that are given last.

    `number` is that of the factor to read. By default, one factor must cover the whole variable.
    """
    number = _only_part(posterior, ref) if number is None else number
    block = None if number is None else posterior.factors[number].block.exponential_family(ref.name)
    if block is None:
        raise Inexact
    member = ref.at[: len(block.batch_axes)]
    event = tuple(Axis(axis.plate, SPARE + axis.copy) for axis in block.unknowns[0].axes[len(member) :])
    parameters: dict[str, Expr] = {
        name: ExpectedStatistic(
            str(number), MarginalParameter(ref.name, name), (*member, *event[: parameter.constraint.rank])
        )
        for name, parameter in block.kind.parameters().items()
    }
    return block, parameters, event


def _mean_of_inverse(moments: MomentRules, expr: Inverse) -> Expr:
    matrix = expr.body
    if not isinstance(matrix, Ref) or matrix.at[-2:] != expr.bound:
        raise Inexact
    block, parameters, event = family_of(moments.posterior, matrix)
    if block.kind is not Wishart:
        raise Inexact
    excess = parameters["df"] - nodes.Size(event[0].plate) - 1
    entry = substitute(inverse(parameters["scale"], *event), dict(zip(event, expr.at, strict=True)))
    return moments.mean(where(apply("less", 0, excess), entry / excess, INFINITY))


def log_mean_exp(moments: MomentRules, expr: Expr, ref: Ref) -> tuple[Expr, Expr]:
    """Whether E[exp(expr)] is finite, and its log, where `expr` is linear in one member's statistics.

    It is the change in the family's log normaliser, so it gives the predictive density of any conjugate pair.
    """
    block, parameters, event = family_of(moments.posterior, ref)
    member = ref.at[: len(block.batch_axes)]
    expander = Expander({ref.name: Unknown(ref.name, block.unknowns[0].axes, block.unknowns[0].support)})

    def split(density: Expr) -> tuple[dict[str, Expr], Expr]:
        """The coefficient of each statistic, and the rest."""
        natural: dict[str, list[Term]] = {key: [] for key in block.statistics}
        rest = []
        for term in (part for whole in expander.expand(density) for part in expander.opened(whole)):
            atoms = tuple(atom for atom in term.atoms if ref.name in atom.names)
            slot = block.find(atoms)
            if not atoms:
                rest.append(term)
            elif slot is None or slot.at[: len(member)] != member:
                raise Inexact
            else:
                natural[slot.statistic.name].append(
                    term.without(atoms).times(*map(same, event, slot.at[len(member) :]))
                )
        return {key: sum_of(terms) for key, terms in natural.items()}, sum_of(rest)

    x = Ref(ref.name, (*member, *event))
    (before, constant), (gained, rest) = split(block.kind(parameters, event).log_density(x)), split(expr)
    if moments.sources(add(rest, *gained.values())):
        raise Inexact
    after = block.kind({}, event).from_natural({key: before[key] + gained[key] for key in before})
    scalars = (
        value for name, value in after.items() if block.kind.parameters()[name].constraint.low == 0 and not event
    )
    is_proper = mul(*(apply("less", 0, value) for value in scalars))
    change = rest + constant - split(block.kind(after, event).log_density(x))[1]
    return moments.mean(is_proper), moments.mean(change)
