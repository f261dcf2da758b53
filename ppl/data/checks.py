"""Checking what the data makes of the model's arguments, now that sizes and known values are in."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from ppl.data.dataset import Dataset
from ppl.data.given import plates_of, support_of
from ppl.data.usage import nodes_of
from ppl.data.values import first_outside, first_true, shown
from ppl.distributions import Distribution
from ppl.distributions.constraints import POSITIVE, POSITIVE_DEFINITE, REAL, SEMIDEFINITE, Constraint
from ppl.errors import DataError, listed
from ppl.graph.limits import check_room
from ppl.graph.model import Graph, Variable
from ppl.ir import nodes
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Apply, Axis, Const, Delta, Expr, Member, Ref, factors_of
from ppl.ir.rewrite import fresh_axis, substitute, walk
from ppl.ir.variational import ExpectedStatistic

SINGULAR = " A step's covariance may be singular if its values are declared, as in ppl.Data(name, values, over=...)."


def check_arguments(graph: Graph, dataset: Dataset, reading: str | None = None) -> None:
    """Refuse an argument that is wrong whatever the unknowns are; if asked, only one `reading` some variable."""
    for node in nodes_of(graph):
        if isinstance(node, Member):
            dataset.code(node.plate, node.label)
    checker = _Checker(graph, dataset)
    with np.errstate(all="ignore"):
        for variable in graph.of_kind("latent", "observed"):
            for distribution in variable.distributions:
                title = f"{type(distribution).__name__} {variable.name!r}"
                is_step = variable.kind == "latent" and bool(variable.first) and distribution is variable.distribution
                for key, argument in distribution.written.items():
                    argument, constraint = graph.inline(argument), distribution.constraints()[key]
                    if reading is None or reading in argument.names:
                        axes, advice = (
                            distribution.axes_of(key, distribution.event),
                            SINGULAR * (is_step and key == "covariance"),
                        )
                        checker.argument(f"`{key}` of {title}", argument, constraint, axes, advice)
                        if constraint.low < 0 and not variable.ranges_over:  # a category may have probability 0
                            checker.logs(f"`{key}` of {title}", argument)
                for sentence, margin in distribution.conditions().items():
                    checker.condition(f"{title}: {sentence}", graph.inline(margin))
            if variable.name in dataset.values and variable.first is None and reading is None:
                checker.possible(variable)


class _Checker:
    """A check of expressions on the data, in which an example stands in for each unknown."""

    def __init__(self, graph: Graph, dataset: Dataset) -> None:
        self.graph, self.dataset = graph, dataset
        self.size = dataset.size

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        variable = self.graph.read_by(leaf)
        if variable is None or variable.name in self.dataset.values:
            return self.dataset.array(leaf)
        shape = tuple(map(self.size, plates_of(variable)))
        return np.broadcast_to(support_of(variable).example(shape[-1] if shape else 1), shape)

    def knows(self, expr: Expr) -> bool:
        return expr.names <= self.dataset.values.keys()

    def argument(self, what: str, expr: Expr, constraint: Constraint, event: Sequence[Axis], advice: str = "") -> None:
        if isinstance(expr, Apply) and expr.function == "where" and not self.knows(expr.arguments[0]):
            for branch in expr.arguments[1:]:
                self.argument(what, branch, constraint, event)
            return
        wanted, event = constraint.description, event[: constraint.rank]
        if constraint is SEMIDEFINITE and not self.knows(expr):
            return
        if constraint is POSITIVE_DEFINITE:
            scales = [factor for factor in factors_of(expr) if not self._is_definite(factor, event)]
            if len(scales) < len(factors_of(expr)):
                expr, constraint, event = substitute(nodes.mul(*scales), {event[1]: event[0]}), POSITIVE, ()
        if constraint.low == 0 and constraint.high == np.inf and not constraint.discrete:
            expr = nodes.mul(*(f for f in factors_of(expr) if self.knows(f) or not self._is_positive(f)))
        unknowns = [self.graph[name] for name in _numbers_in(expr) - self.dataset.values.keys()]
        # An example proves nothing where it is a special point, as 0 is among the reals.
        typical = all(support_of(variable).low == 0 for variable in unknowns)
        if not unknowns or (typical and constraint.low == 0 and _numbers_in(expr) & self.dataset.values.keys()):
            if problem := self._problem(expr, constraint, event):
                raise DataError(f"{what} must be {wanted}, but {problem}.{advice}")
            return
        for part in self._known_parts(expr):
            if problem := self._problem(part, REAL, ()):
                raise DataError(f"A part of {what} must be {REAL.description}, but {problem}.")

    def logs(self, what: str, expr: Expr) -> None:
        """Refuse the log of 0, which evaluates to a finite stand-in."""
        function = getattr(expr, "function", "")
        if function == "log" and self.knows(expr) and (problem := self._problem(expr.children[0], POSITIVE, ())):
            raise DataError(f"{what} takes a log, which needs {POSITIVE.description}, but {problem}.")
        for child in expr.children if function not in ("where", "exp") else ():
            self.logs(what, child)

    def condition(self, sentence: str, margin: Expr) -> None:
        if _numbers_in(margin) <= self.dataset.values.keys() and (found := self._find(margin, POSITIVE, ())):
            sizes = {node.plate: self.size(node.plate) for node in walk(margin) if isinstance(node, nodes.Size)}
            facts = "".join(f" Plate {plate!r} has {size} members." for plate, size in sizes.items())
            raise DataError(f"{sentence}, which fails{found[0]}.{facts}")

    def possible(self, variable: Variable) -> None:
        """Refuse values out of their bounds, and counts that do not fit an argument that is their number of trials."""
        distribution = variable.distribution
        assert distribution
        for key, argument in distribution.arguments.items():
            trials = self.graph.inline(argument)
            if distribution.constraints()[key].discrete and self.knows(trials):
                self._within_trials(variable, distribution, key, trials)
        unseen = 1 - Ref(variable.name, variable.axes, "seen") if variable.name in self.dataset.seen else 0
        for sentence, margin in distribution.conditions_on(variable.ref).items():
            title = f"{type(distribution).__name__} {variable.name!r}"
            self.condition(f"{title}: {sentence}", self.graph.inline(margin) + unseen)

    def _within_trials(self, variable: Variable, distribution: Distribution, key: str, trials: Expr) -> None:
        rank = distribution.support.rank
        axes = variable.axes[: len(variable.axes) - rank]
        event = tuple(range(len(axes), len(variable.axes)))
        limit, total = evaluate(trials, axes, self), self.dataset.values[variable.name].sum(event)
        whole = np.all(self.dataset.seen[variable.name], event) if variable.name in self.dataset.seen else True
        wrong = (total > limit) | ((total < limit) & whole & (rank > 0))
        if wrong.any() and not trials.names & self.dataset.seen.keys():
            at = first_true(wrong)
            raise DataError(
                f"{variable.name!r} must {'sum to' if rank else 'not exceed'} its `{key}`, but"
                f"{self.dataset.describe([axis.plate for axis in axes], at)} it comes to {shown(total[at])} "
                f"and `{key}` is {shown(limit[at])}."
            )

    def _is_definite(self, factor: Expr, event: Sequence[Axis]) -> bool:
        """Whether a factor is the identity or an unknown matrix, so that the others only scale it."""
        return factor == Delta(*event) or (
            isinstance(factor, Ref) and factor.at[-2:] == tuple(event) and factor.name not in self.dataset.values
        )

    def _is_positive(self, expr: Expr) -> bool:
        """Whether an expression is never negative by its form alone. A Param takes the sign that its use needs."""
        if variable := self.graph.read_by(expr):
            return variable.kind == "param" or support_of(variable).low >= 0
        if isinstance(expr, nodes.Add | nodes.Mul | nodes.Pow | nodes.Sum):
            return all(map(self._is_positive, expr.children))
        return expr.value > 0 if isinstance(expr, Const) else getattr(expr, "function", "") in ("exp", "sigmoid")

    def _known_parts(self, expr: Expr) -> Iterator[Expr]:
        """The largest parts that compute something from known numbers alone."""
        if isinstance(expr, Ref) or not expr.names:
            return
        if _numbers_in(expr) <= self.dataset.values.keys():
            if any(isinstance(node, Apply | nodes.Pow) for node in walk(expr)):
                yield expr
        elif getattr(expr, "function", "") != "where":
            for child in expr.children:
                yield from self._known_parts(child)

    def _problem(self, expr: Expr, constraint: Constraint, event: Sequence[Axis]) -> str | None:
        found = self._find(expr, constraint, event)
        if found is None:
            return None
        names = sorted(
            name for name in _numbers_in(expr) & self.dataset.values.keys() if not self.graph[name].anonymous
        )
        cause = f", from {listed(names)}," if names else ""
        return f"{found[0].strip() or 'here'}{cause} it comes to {shown(found[1])}"

    def _find(self, expr: Expr, constraint: Constraint, event: Sequence[Axis]) -> tuple[str, Any] | None:
        """Where an expression first breaks a constraint, and its value there."""
        table = self._as_table(expr, known_too=True)
        exact = self._as_table(expr, known_too=False)
        # A table that is right as a whole is right in whichever rows are selected.
        if self._entries(table.axes) < self._entries(exact.axes) and not self._scan(table, constraint, event):
            return None
        chosen, rows = exact.axes - expr.axes, exact.axes & expr.axes - set(event)
        # Rows and components are tried apart, each with the first of the other, and never all pairs.
        held = (chosen, rows) if chosen and rows else (frozenset(),)
        scans = (self._scan(substitute(exact, dict.fromkeys(axes, nodes.ZERO)), constraint, event) for axes in held)
        return next(filter(None, scans), None)

    def _scan(self, expr: Expr, constraint: Constraint, event: Sequence[Axis]) -> tuple[str, Any] | None:
        axes = sorted(expr.axes - set(event), key=lambda axis: -self.size(axis.plate))
        what = f"An argument that reads {listed(sorted(expr.names))}"
        check_room(what, self._entries([*axes, *event]), "Use smaller plates, or fewer of them in one expression.")
        values = evaluate(expr, (*axes, *event), self)
        at = first_outside(constraint, values)
        return None if at is None else (self.dataset.describe([axis.plate for axis in axes], at), values[at])

    def _entries(self, axes: Iterable[Axis]) -> int:
        return prod(self.size(axis.plate) for axis in axes)

    def _as_table(self, expr: Expr, known_too: bool) -> Expr:
        """The expression with an axis of its own in place of each selector that is unknown, or of every selector."""
        taken = {axis for node in walk(expr) for axis in (*node.axes, *getattr(node, "bound", ()))}
        freed: dict[Expr, Expr] = {}
        for node in walk(expr):
            variable = self.graph.read_by(node)
            for axis, subscript in zip(variable.axes, node.children, strict=True) if variable else ():
                free = isinstance(subscript, Ref) and subscript.axes <= expr.axes and subscript not in freed
                if free and (known_too or not self.knows(subscript) or subscript.names & self.dataset.seen.keys()):
                    taken.add(own := fresh_axis(axis.plate, taken))
                    freed[subscript] = own
        return substitute(expr, freed)


def _numbers_in(expr: Expr) -> frozenset[str]:
    """The variables that are read as numbers, and not just as selectors."""
    if isinstance(expr, Ref):
        return frozenset([expr.name] if expr.role == "value" else [])
    return frozenset[str]().union(*map(_numbers_in, expr.children))
