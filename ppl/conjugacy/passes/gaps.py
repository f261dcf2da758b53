"""The terms that a variable with missing values needs. Where a gap cannot just be dropped, it is one more unknown."""

from dataclasses import replace

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.distributions import Distribution, Normal
from ppl.distributions.building import built
from ppl.distributions.constraints import Constraint
from ppl.distributions.truncated import Bounded
from ppl.graph.model import Variable
from ppl.ir.nodes import ONE, PI, ZERO, Apply, Delta, Expr, Ref, Size, lift, log, same, total, where
from ppl.ir.rewrite import fresh_axis, transform


def by_entry(variable: Variable) -> Variable:
    """A vector of independent entries as single numbers on one more plate, so that each can be missing alone."""
    entries = variable.distribution and not variable.first and variable.distribution.entries()
    if not entries or variable.axes[-1].copy:
        return variable
    return replace(variable, distribution=entries, plates=(*variable.plates, variable.axes[-1].plate))


def is_seen(variable: Variable | Unknown) -> Expr:
    """Whether a whole value is seen, which its first entry tells."""
    entry = (*variable.batch_axes, *[ZERO] * (len(variable.axes) - len(variable.batch_axes)))
    return Ref(variable.name, entry, "seen")


def with_gaps_filled(density: Expr, filled: set[str]) -> Expr:
    def fill(node: Expr) -> Expr:
        if isinstance(node, Ref) and node.role == "value" and node.name in filled:
            return Apply("where", (Ref(node.name, node.at, "seen"), Ref(node.name, node.at, "given"), node))
        return node

    return transform(density, fill)


def tie_to_data(unknown: Unknown) -> Expr:
    """The log density that ties an imputed variable to the part of it that is seen.

    A selector is pinned there. Any other unknown is unused there, and gets a fixed prior of its own. Its posterior
    is then that prior, which adds nothing to the ELBO.
    """
    given = Ref(unknown.name, unknown.axes, "given")
    if unknown.states is not None:
        state = fresh_axis(unknown.states, unknown.axes)
        return total(Delta(unknown.ref, state) * log(where(is_seen(unknown), same(state, given), 1)), [state])
    if unknown.is_selector:
        return log(where(is_seen(unknown), where(unknown.ref, given, 1 - given), 1))
    if unknown.is_real:
        return _centred_normal(unknown, ONE, Ref(unknown.name, unknown.axes, "seen"))
    return is_seen(unknown) * placeholder_density(unknown)


def _centred_normal(unknown: Unknown, precision: Expr, counted: Expr = ONE) -> Expr:
    density = Normal({"mean": ZERO, "precision": precision}).log_density(unknown.ref)
    return total(counted * density, unknown.axes[len(unknown.batch_axes) :])


def placeholder_density(unknown: Unknown) -> Expr:
    """The log density of a fixed distribution, for an entry that is in no other term. It adds nothing to the ELBO."""
    if unknown.is_selector:
        return -log(Size(unknown.states) if unknown.states else 2)
    if unknown.is_real:
        return _centred_normal(unknown, 2 * PI)  # its peak is 1, so it adds nothing for a point estimate either
    assert unknown.prior is not None
    event, arguments = unknown.prior.event, {}
    for name, parameter in unknown.prior.parameters().items():
        is_matrix = parameter.constraint.rank == 2
        arguments[name] = Delta(*event) if is_matrix else unknown.prior.size + 1 if event else lift(1)
    if isinstance(unknown.prior, Bounded):
        return _within(unknown.support).log_density(unknown.ref)
    return type(unknown.prior)(arguments, event).log_density(unknown.ref)


def _within(support: Constraint) -> Distribution:
    """A proper distribution on an interval, or on a half line."""
    ends = {key: lift(end) for key, end in (("lower", support.low), ("upper", support.high)) if np.isfinite(end)}
    return built(Normal, {"mean": lift(support.example(1)), "precision": ONE, **ends}, ())
