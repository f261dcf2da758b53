"""A softmax of tables stays factored, so that `exp` leaves the loop over rows.

If the logits of a row r are f[i(r), k] + g[j(r), k], its probabilities are F[i, k] G[j, k] / Z(r). The sums that other
blocks need are then products of the tables with weights / Z, and no rows x states array is ever made. The products are
sparse where i and j are maps, and dense where they are crossed plates.

Data with few values, such as a Bernoulli outcome or the mark of a gap, is taken one value at a time. A selector that
only one table depends on is summed out inside that table.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.tables import Key, key_of, widest
from ppl.conjugacy.terms import Term, canonical_binders, resolved, sum_of
from ppl.distributions.constraints import BINARY
from ppl.ir.nodes import ONE, ZERO, Axis, Delta, Expr, Max, Ref, apply, exp, log, mul, total
from ppl.ir.rewrite import fresh_axes, substitute, walk
from ppl.ir.statistics import LOG_NORMALISER, IndicatorOf
from ppl.ir.variational import ExpectedStatistic

# The product of the tables' smallest entries must not underflow.
LOWEST_LOG_PRODUCT = -690.0
# Taking data one value at a time multiplies the work, so it is done for at most this many combinations of values.
MOST_CASES = 16
# The axis over the values of categorical data is a copy that no term has.
SPARE_COPY = 90


@dataclass(frozen=True)
class _Table:
    """A table is one positive multiplier of a row's probabilities. Rows read it through the subscripts in `key`."""

    key: Key
    states: frozenset[Axis]
    expr: Expr


@dataclass(frozen=True)
class _Case:
    """A case is the softmax of those rows whose data has these `values`."""

    values: Mapping[Ref, Expr]
    tables: Sequence[_Table]
    highest: Sequence[Expr]
    """Each table's logits have had their largest taken off."""

    @property
    def indicators(self) -> list[Expr]:
        """Their product is 1 at the rows of this case, and 0 at the others."""
        values = self.values.items()
        return [Delta(ref, at) if isinstance(at, Axis) else ref if at == ONE else 1 - ref for ref, at in values]


@dataclass(frozen=True)
class FactoredSoftmax:
    """A `FactoredSoftmax` writes the expected statistics of a block of selectors as products of tables."""

    block: Block
    states: Mapping[str, Axis]
    cases: Sequence[_Case]

    def into(self, term: Term) -> list[Term]:
        """Give terms that add up to this one, with the block's expected statistics written out."""
        for atom in term.atoms:
            if isinstance(atom, ExpectedStatistic) and atom.block == self.block.name:
                parts = (part for case in self.cases for part in self._in_case(term.without([atom]), atom, case))
                return [done for part in parts if part.coefficient for done in self.into(part)]
        return [term]

    def _in_case(self, rest: Term, statistic: ExpectedStatistic, case: _Case) -> Iterator[Term]:
        named = [self.states[name] for name in statistic.statistic.variables]
        normaliser = _normaliser(case.tables, self.states.values())
        hidden: list[Axis] = []
        if statistic.statistic == LOG_NORMALISER:
            formulas = [[log(normaliser)], *([top] for top in case.highest)]
        else:
            tables, hidden = _summed_out(case.tables, [state for state in self.states.values() if state not in named])
            formulas = [[*(table.expr for table in tables), 1 / normaliser]]
        taken = rest.axes | statistic.axes
        summed = fresh_axes([*hidden, *(at for at in case.values.values() if isinstance(at, Axis))], taken)
        places = {**dict(zip([*self.block.batch_axes, *named], statistic.at, strict=True)), **summed}
        values = {substitute(ref, places): substitute(value, places) for ref, value in case.values.items()}
        given = Term(rest.coefficient, (), (*rest.summed, *summed.values()))
        given = given.times(*(substitute(atom, values) for atom in rest.atoms))
        for formula in formulas:
            term = given.times(*(canonical_binders(substitute(atom, places)) for atom in (*case.indicators, *formula)))
            yield resolved(term) if case.values else term


def factored(block: Block, analysis: Analysis) -> FactoredSoftmax | None:
    """Factor the softmax of a block of selectors, if its logits are a sum of tables that are smaller than its rows."""
    naturals = analysis.updates[block.name]
    if any(u.is_point or not u.is_selector for u in block.unknowns) or not block.batch_axes:
        return None
    states = dict(zip(block.variables, block.axes(IndicatorOf(*block.variables))[len(block.batch_axes) :], strict=True))
    logits = []
    for statistic, terms in naturals.items():
        own = [states[name] for name in statistic.variables]
        names = dict(zip(block.axes(statistic)[len(block.batch_axes) :], own, strict=True))
        logits += [(frozenset(own), Term.of(term.apart_from(own).renamed(names).expr)) for term in terms]
    unsplit: list[dict[Ref, Expr]] = [{}]
    for values in (unsplit, _data_values([term for _, term in logits], block, analysis)):
        cases = [case for each in values if (case := _case(logits, each, block.batch_axes))]
        is_product = any(len(widest(table.key for table in case.tables)) > 1 for case in cases)
        by_row = (_summed_out(case.tables, states.values())[1] for case in cases)
        if len(cases) == len(values) and is_product and all(len(left) <= 1 for left in by_row):
            return FactoredSoftmax(block, states, cases)
    return None


def _data_values(terms: Sequence[Term], block: Block, analysis: Analysis) -> list[dict[Ref, Expr]]:
    """List each combination of values of the discrete data that the rows have. Categories get an axis instead."""
    options: dict[Ref, list[Expr]] = {}
    count, least_axes = 1, min(2, len(block.batch_axes))
    reads = {node for term in terms for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)}
    for ref in sorted(ref for ref in reads if set(ref.at) <= set(block.batch_axes) and len(ref.axes) >= least_axes):
        variable = analysis.graph[ref.name] if ref.role == "value" else None
        if ref.role == "seen" or (variable and variable.distribution and variable.distribution.support is BINARY):
            options[ref], count = [ZERO, ONE], 2 * count
        elif variable and variable.ranges_over and least_axes > 1:
            options[ref] = [Axis(variable.ranges_over, SPARE_COPY + len(options))]
            count *= analysis.sizes[variable.ranges_over]
    combinations = product(*options.values()) if count <= MOST_CASES else ()
    return [dict(zip(options, values, strict=True)) for values in combinations]


def _case(
    logits: Sequence[tuple[frozenset[Axis], Term]], values: Mapping[Ref, Expr], rows: tuple[Axis, ...]
) -> _Case | None:
    """Gather the logits into as few tables as need no more entries, unless one of them differs at every row."""
    groups: dict[tuple[Key, frozenset[Axis]], list[Term]] = defaultdict(list)
    for states, whole in logits:
        term = Term(whole.coefficient).times(*(substitute(atom, values) for atom in whole.atoms))
        if (key := key_of(term.atoms, rows)) is None:
            return None
        groups[key, states].append(term)
    for key, states in list(groups):
        if host := next((g for g in groups if g != (key, states) and key <= g[0] and states <= g[1]), None):
            groups[host] += groups.pop((key, states))
    tables, highest, floor = [], [], LOWEST_LOG_PRODUCT / len(groups)
    for (key, states), terms in groups.items():
        highest.append(Max(tuple(sorted(states)), sum_of(terms), ()))
        tables.append(_Table(key, states, exp(apply("maximum", sum_of(terms) - highest[-1], floor))))
    return _Case(values, tables, highest)


def _summed_out(tables: Sequence[_Table], states: Collection[Axis]) -> tuple[list[_Table], list[Axis]]:
    """Sum out each of these states that needs no pass over the rows. Give the tables, and the states that are left."""
    tables, left = list(tables), []
    for state in states:
        holders = [table for table in tables if state in table.states]
        if len(keys := widest(table.key for table in holders)) > 1:
            left.append(state)
            continue
        others = frozenset[Axis]().union(*(table.states for table in holders)) - {state}
        summed = total(mul(*(table.expr for table in holders)), [state])
        tables = [*(t for t in tables if t not in holders), _Table(keys[0] if keys else frozenset(), others, summed)]
    return tables, left


def _normaliser(tables: Sequence[_Table], states: Collection[Axis]) -> Expr:
    tables, left = _summed_out(tables, states)
    return total(mul(*(table.expr for table in tables)), left)
