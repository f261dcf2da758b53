"""The gradient of an expression at each point of a batch."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

import numpy as np

from ppl.conjugacy.gradient import pulled_back
from ppl.conjugacy.terms import Term
from ppl.inference.batch import BATCH
from ppl.inference.refine.conditional import Values
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Expr, Ref, add, mul, total
from ppl.numerics.arrays import Array


def gradient_of(expr: Expr, variables: Values, values: Environment) -> dict[str, Array]:
    """Differentiate an expression whose one free axis is `BATCH`. Each result is shaped like its variable."""
    gradients = {name: np.zeros(value.size) for name, value in variables.items()}
    positions = Bindings(values, values={name: np.arange(x.size).reshape(x.shape) for name, x in variables.items()})
    for ref, slope in _slopes(expr, frozenset(variables)).items():
        axes = sorted(ref.axes)
        places, slopes = evaluate(ref, axes, positions).ravel(), evaluate(slope, axes, values).ravel()
        gradients[ref.name] += np.bincount(places, slopes, variables[ref.name].size)
    return {name: gradient.reshape(variables[name].shape) for name, gradient in gradients.items()}


@lru_cache(maxsize=64)
def _slopes(expr: Expr, names: frozenset[str]) -> dict[Ref, Expr]:
    """The derivative in each distinct reference to the variables, over the axes of that reference."""
    parts = defaultdict[Ref, list[Expr]](list)
    for ref, term in pulled_back(expr, Term(summed=(BATCH,)), names):
        summed = [axis for axis in term.summed if axis not in ref.axes]
        parts[ref].append(term.coefficient * total(mul(*term.atoms), summed))
    return {ref: add(*slopes) for ref, slopes in parts.items()}
