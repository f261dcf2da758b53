"""An expression in a message means what the expression does."""

import operator

import numpy as np
import pytest

from ppl.ir.nodes import Ref
from ppl.ir.text import as_text

VALUES = {"a": 1.3, "b": 0.7, "c": 2.9}


def random_expression(rng, depth):
    """An expression, and its value by Python's own arithmetic."""
    if not depth:
        name = rng.choice(list(VALUES))
        return Ref(str(name)), VALUES[name]
    (left, x), (right, y) = random_expression(rng, depth - 1), random_expression(rng, rng.integers(depth))
    operations = [
        operator.add,
        operator.sub,
        operator.mul,
        lambda p, q: p / (q * q + 2),
        lambda p, q: 2 - p**2 / (q**2 + 1),
    ]
    operation = operations[rng.integers(len(operations))]
    return operation(left, right), operation(x, y)


def test_parentheses_are_kept():
    a, b, c = map(Ref, VALUES)
    assert as_text(a - (b - c)) == "a - (b - c)"
    assert eval(as_text(a / (b * c)), dict(VALUES)) == pytest.approx(1.3 / (0.7 * 2.9))
    rng = np.random.default_rng(0)
    for _ in range(300):
        expr, value = random_expression(rng, 3)
        assert eval(as_text(expr), dict(VALUES)) == pytest.approx(value), as_text(expr)
