"""Choosing the order in which a product of arrays is contracted, two at a time.

Time goes mostly to moving numbers, not to multiplying them. So a step costs the numbers that it reads and writes, a
matrix product's arithmetic counts for a fraction of its flops, and a step on the data alone, done once, is free.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

# A call to NumPy takes as long as touching this many numbers.
CALL = 2000
# A matrix product does this many multiplications in the time that it takes to touch one number.
PRODUCT_SPEED = 8
# All orders are compared for up to this many operands. With more, either the cheapest pairs go first, or those that
# shrink the most.
MOST_SEARCHED = 6

Order: TypeAlias = "int | tuple[Order, Order]"
"""An order is the position of one operand, or the two orders whose results are contracted last."""


class Operand(NamedTuple):
    """An `Operand` is an array as far as cost goes: its dimensions, and whether it changes from sweep to sweep."""

    dims: frozenset[Hashable]
    varies: bool


class _Result(NamedTuple):
    work: float
    order: Order
    dims: frozenset[int]
    varies: bool


def cheapest_order(
    operands: Sequence[Operand], kept: frozenset[Hashable], length: Callable[[Any], int]
) -> tuple[float, Order]:
    """Give the least work of contracting these operands down to the `kept` dimensions, and the order that takes it."""
    if len(operands) < 2:
        return 0.0, 0
    dims = sorted({dim for operand in operands for dim in operand.dims}, key=repr)
    numbered = tuple((frozenset(map(dims.index, operand.dims)), operand.varies) for operand in operands)
    wanted = frozenset(number for number, dim in enumerate(dims) if dim in kept)
    return _searched(numbered, wanted, tuple(max(2, length(dim)) for dim in dims))


def operands_in(order: Order) -> Iterator[int]:
    """Give the positions of the operands that an order contracts."""
    if isinstance(order, int):
        yield order
    else:
        yield from operands_in(order[0])
        yield from operands_in(order[1])


@lru_cache(maxsize=4096)
def _searched(
    operands: tuple[tuple[frozenset[int], bool], ...], kept: frozenset[int], lengths: tuple[int, ...]
) -> tuple[float, Order]:
    everything = frozenset(range(len(operands)))
    best = {frozenset([n]): _Result(0.0, n, *operand) for n, operand in enumerate(operands)}

    def volume(dims: frozenset[int]) -> float:
        return float(math.prod(lengths[dim] for dim in dims))

    def joined(first: frozenset[int], second: frozenset[int]) -> _Result:
        left, right = best[first], best[second]
        dims = (left.dims | right.dims) & kept.union(*(operands[n][0] for n in everything - first - second))
        read, written, varies = volume(left.dims) + volume(right.dims), volume(dims), left.varies or right.varies
        work = CALL + (read + written) / 2 + volume(left.dims | right.dims) / PRODUCT_SPEED
        is_free = not varies and 4 * written <= read
        return _Result(left.work + right.work + work * (not is_free), (left.order, right.order), dims, varies)

    def shrinking(pair: tuple[frozenset[int], frozenset[int]]) -> float:
        return volume(joined(*pair).dims) - max(volume(best[group].dims) for group in pair)

    def completed(greed: Callable[[tuple[frozenset[int], frozenset[int]]], float]) -> _Result:
        groups = [frozenset([n]) for n in range(len(operands))]
        while len(groups) > MOST_SEARCHED:
            first, second = min(combinations(groups, 2), key=greed)
            best[first | second] = joined(first, second)
            groups = [first | second, *(group for group in groups if group not in (first, second))]
        for size in range(2, len(groups) + 1):
            for head, *rest in combinations(groups, size):
                whole = head.union(*rest)
                lefts = (head.union(*more) for n in reversed(range(size - 1)) for more in combinations(rest, n))
                best[whole] = min((joined(left, whole - left) for left in lefts), key=lambda result: result.work)
        return best[everything]

    greeds = [lambda pair: joined(*pair).work, shrinking][: 1 + (len(operands) > MOST_SEARCHED)]
    return min(map(completed, greeds), key=lambda result: result.work)[:2]
