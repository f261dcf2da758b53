"""Joint draws under a posterior: from each factor of q, and then of each other variable given its parents."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.errors import ModelError, check_whole, listed
from ppl.graph.limits import check_room
from ppl.graph.model import Variable
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import transform
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.numerics.categories import from_rows
from ppl.numerics.sequences import Sequences
from ppl.posterior.joint.evaluator import ROWS, Evaluator, at_rows, fixed
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, padded

DRAW = Axis("\0draw")
# Numbers in one batch of draws of one array.
BATCH_SIZE = 2**21
# Each batch of a chain pays a fixed cost for each step, so its batches are larger.
STEPPED_BATCH_SIZE = 2**24


def drawn(posterior: JointPosterior, expr: Expr) -> Expr:
    """An expression over `DRAW` too, for a scene of draws."""

    def rule(node: Expr) -> Expr:
        variable = posterior.graph.read_by(node)
        is_drawn = variable is not None and posterior.origins(variable.name) != ["data"]
        return fixed(f"draws of {variable.name}", DRAW, *node.children) if variable and is_drawn else node

    return transform(posterior.graph.inline(expr), rule)


def sample(posterior: JointPosterior, exprs: Sequence[tuple[Expr, Sequence[Axis]]], n: int, seed: int) -> list[Array]:
    """Joint draws of expressions over their axes, draws first."""
    check_whole("n", n, 1)
    check_whole("seed", seed, 0)
    what = f"Draws of {listed(sorted({name for expr, _ in exprs for name in expr.names}))}"
    check_room(
        what, n * sum(_entries(posterior, axes) for _, axes in exprs), "Take fewer draws, or use smaller plates."
    )
    wholes, start = list[Array](), 0
    for batch in batches(posterior, exprs, n, seed):
        wholes = wholes or [np.empty((n, *draws.shape[1:]), draws.dtype) for draws in batch]
        for whole, draws in zip(wholes, batch, strict=True):
            whole[start : start + len(draws)] = draws
        start += len(batch[0])
    return wholes


def batches(
    posterior: JointPosterior, exprs: Sequence[tuple[Expr, Sequence[Axis]]], n: int, seed: int
) -> Iterator[list[Array]]:
    """The same, a few draws at a time."""
    names = frozenset[str]().union(*(posterior.graph.inline(expr).names for expr, _ in exprs))
    spelled = [(drawn(posterior, expr), (DRAW, *axes)) for expr, axes in exprs]
    for evaluator in draw_batches(posterior, names, n, seed, max(_entries(posterior, axes) for _, axes in exprs)):
        yield [evaluator.value(expr, axes) for expr, axes in spelled]


def draw_batches(
    posterior: JointPosterior, names: Iterable[str], n: int, seed: int, entries: int = 1
) -> Iterator[Evaluator]:
    """Batches of draws of these variables. A part's draws depend on the seed alone, whatever else is drawn."""
    needed = set(names)
    for variable in reversed(posterior.graph.variables.values()):
        if variable.name in needed and "prior" in posterior.origins(variable.name):
            needed |= variable.parents
    random = posterior.graph.of_kind("latent", "observed", "param")
    variables = [v for v in random if v.name in needed and posterior.origins(v.name) != ["data"]]
    numbers = {origin for v in variables for origin in posterior.origins(v.name) if isinstance(origin, int)}
    sizes = {number: _batch(_held(posterior.factors[number])) for number in numbers}
    largest = max([entries, *(_entries(posterior, v.axes) for v in variables)])
    check_room(f"One draw of {listed(v.name for v in variables)}", largest, "Use smaller plates.")
    is_stepped = any(v.first and "prior" in posterior.origins(v.name) for v in variables)
    step = min([*sizes.values(), _batch(largest, STEPPED_BATCH_SIZE if is_stepped else BATCH_SIZE)])
    streams = {
        number: _stream(posterior.factors[number], needed, n, size, step, np.random.default_rng([seed, 1, number]))
        for number, size in sizes.items()
    }
    rng = np.random.default_rng([seed, 0])
    for start in range(0, n, step):
        evaluator = Evaluator(posterior).given({}, {DRAW.plate: min(step, n - start)})
        fitted = {number: next(stream) for number, stream in streams.items()}
        for variable in variables:
            evaluator = evaluator.given({f"draws of {variable.name}": _values(evaluator, variable, fitted, rng)})
        yield evaluator


def _entries(posterior: JointPosterior, axes: Iterable[Axis]) -> int:
    return math.prod(posterior.size(axis.plate) for axis in axes)


def _held(part: FittedFactor) -> int:
    return sum(part.marginal(name).mean().size for name in part.block.variables)


def _batch(entries: int, room: int = BATCH_SIZE) -> int:
    """A power of 2, so that smaller batches divide larger ones."""
    return 1 << max(0, (room // entries).bit_length() - 1)


def _stream(
    part: FittedFactor, names: set[str], n: int, size: int, step: int, rng: np.random.Generator
) -> Iterator[dict[str, Array]]:
    for start, batch in zip(range(0, n, size), part.factor.stream(rng, n, size, names), strict=True):
        for offset in range(0, min(size, n - start), step):
            yield {name: draws[offset : offset + step] for name, draws in batch.items()}


def _values(
    evaluator: Evaluator, variable: Variable, fitted: dict[int, dict[str, Array]], rng: np.random.Generator
) -> Array:
    posterior, name, shape = evaluator.posterior, variable.name, evaluator.shape((DRAW, *variable.axes))
    *earlier, last = posterior.origins(name)
    known: list[tuple[Array, Array]] = []
    for origin in earlier:
        if isinstance(origin, int):
            mask = posterior.factors[origin].entries_of(name, tuple(axis.plate for axis in variable.axes))
            known.insert(0, (mask, padded(fitted[origin][name], shape)))
        else:
            known.insert(0, (posterior.dataset.seen[name], posterior.dataset.values[name]))
    values = fitted[last][name] if isinstance(last, int) else _from_prior(evaluator, variable, known, rng)
    for mask, patch in known:
        values = np.where(mask, patch, values)
    return values


def replicate(evaluator: Evaluator, variable: Variable, rng: np.random.Generator) -> Array:
    """Fresh values of an observed variable, given a batch of draws of its parents."""
    return _from_prior(replace(evaluator, posterior=evaluator.posterior.forgetting(variable.name)), variable, [], rng)


def require_drawable(variable: Variable, is_first_step: bool = False) -> None:
    if variable.distribution is None:
        raise ModelError(
            f"The Param {variable.name!r} has no prior to draw from, and no data has set it. Give it a value with "
            f"ppl.Param({variable.name!r}, init=...)."
        )
    if not (prior := variable.distributions[0 if is_first_step else -1]).is_proper:
        raise ModelError(
            f"{variable.name!r} has the improper prior {type(prior).__name__}, from which nothing can be drawn or "
            "predicted. Give it a proper prior."
        )


def _from_prior(
    evaluator: Evaluator, variable: Variable, known: list[tuple[Array, Array]], rng: np.random.Generator
) -> Array:
    if variable.first:
        return _chain(evaluator, variable, known, rng)
    require_drawable(variable)
    assert variable.distribution
    axes, event = (DRAW, *variable.batch_axes), variable.distribution.event
    declared = _arguments(evaluator.posterior, variable.distribution)
    match declared:
        case [Ref(_, (*row, last)) | ExpectedStatistic(_, _, (*row, last)) as table] if (
            variable.ranges_over and event == (last,)
        ):
            if all(last not in at.axes for at in row):
                rows = [evaluator.value(at, axes) for at in row]
                return from_rows(evaluator.bindings.array(table), rows, rng.random(evaluator.shape(axes)))
    return _draw(evaluator, variable.distribution, declared, axes, rng)


def _arguments(posterior: JointPosterior, distribution: Distribution) -> list[Expr]:
    return [drawn(posterior, getattr(distribution, name)) for name in distribution.parameters()]


def _draw(
    evaluator: Evaluator,
    distribution: Distribution,
    arguments: Sequence[Expr],
    axes: Sequence[Axis],
    rng: np.random.Generator,
) -> Array:
    event, ranks = evaluator.shape(distribution.event), [p.constraint.rank for p in distribution.parameters().values()]

    def draw(shape: tuple[int, ...], *values: Array) -> Array:
        parameters = (
            np.broadcast_to(value.reshape(value.shape[: len(shape) + rank]), shape + event[:rank])
            for value, rank in zip(values, ranks, strict=True)
        )
        return np.broadcast_to(distribution.draw(rng, *parameters), shape + event[: distribution.support.rank])

    return evaluator.mapped(draw, arguments, axes, distribution.event)


def _chain(
    evaluator: Evaluator, variable: Variable, known: list[tuple[Array, Array]], rng: np.random.Generator
) -> Array:
    """One step of every sequence at a time. A step that is known is kept, and the chain goes on from it."""
    posterior, along = evaluator.posterior, Axis(variable.plates[-1])
    axes = (DRAW, *(ROWS if axis == along else axis for axis in variable.batch_axes))
    shape, leading = evaluator.shape((DRAW, *variable.axes)), (slice(None),) * axes.index(ROWS)
    values = np.zeros(shape, np.intp if variable.ranges_over else float, "F")  # a step's draws lie side by side
    is_known = np.zeros((1, *shape[1:]), bool)
    for mask, patch in known:
        np.copyto(values, patch, where=mask)
        is_known |= mask
    previous = posterior.dataset.previous(along.plate)
    evaluator = evaluator.given({f"draws of {variable.name}": values, "previous": previous})
    steps = Sequences(previous).by_position(np.arange(len(previous)))
    for distribution, levels in zip(
        variable.distributions, (steps[: variable.order], steps[variable.order :]), strict=True
    ):
        arguments = [at_rows(_reading_previous(each), along) for each in _arguments(posterior, distribution)]
        for rows in levels:
            step: tuple[Any, ...] = (*leading, rows)
            if not is_known[step].all():
                require_drawable(variable, is_first_step=distribution is variable.first)
                fresh = _draw(evaluator.on(rows), distribution, arguments, axes, rng)
                values[step] = np.where(is_known[step], values[step], fresh)
    return values


def _reading_previous(expr: Expr) -> Expr:
    return transform(expr, lambda n: fixed("previous", *n.at) if isinstance(n, Ref) and n.role == "previous" else n)
