"""The interpreter of a tape: a list of operations on stretches of one flat array. `ppl.numerics.programs` lists them.

It is compiled once and serves every model, so a gradient costs microseconds and no model waits for a compiler.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np

from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.elementary import exp, log1p_up_to_one, log_of_normal
from ppl.numerics.kernels.gamma import SHIFT, finish_digamma, start_lgamma
from ppl.numerics.programs import Op, call_python

# Numba reads plain numbers as constants.
ADD, ADD_NUMBER, TIMES, TIMES_NUMBER, DOT = map(int, (Op.ADD, Op.ADD_NUMBER, Op.TIMES, Op.TIMES_NUMBER, Op.DOT))
GATHER, SCATTER, BY_ROWS, BY_COLUMNS = map(int, (Op.GATHER, Op.SCATTER, Op.BY_ROWS, Op.BY_COLUMNS))
POWER, ROW_MAX, FORWARDS, BACKWARDS = map(int, (Op.POWER, Op.ROW_MAX, Op.FORWARDS, Op.BACKWARDS))
EXP, LOG, SIGMOID, LOG_SIGMOID = map(int, (Op.EXP, Op.LOG, Op.SIGMOID, Op.LOG_SIGMOID))
MINUS_LOG1P, DIGAMMA = map(int, (Op.MINUS_LOG1P, Op.DIGAMMA))
MATRIX_PRODUCT, CHOLESKY, TRIANGULAR_INVERSE = map(int, (Op.MATRIX_PRODUCT, Op.CHOLESKY, Op.TRIANGULAR_INVERSE))
LOG_ZERO = -1e30


@partial(kernel, nogil=False)
def _call(handle: int, number: int) -> None:
    """Take the GIL, and let Python carry out an instruction."""
    with numba.objmode():
        call_python(handle, number)


@kernel
def _times(x: float, y: float) -> float:
    """A term with weight 0 counts for nothing, even where it is infinite or undefined."""
    return x * y if (x != 0.0) & (y != 0.0) else 0.0


@kernel
def _logs(x: Any, shift: float, out: Any) -> None:
    """Fill `out` with log(x + shift). The rare entries that the quick formula cannot take are done again."""
    unusual = 0
    for i in range(len(x)):
        out[i] = log_of_normal(x[i] + shift)
        unusual += not ((x[i] + shift > 1e-300) & (x[i] < np.inf))
    for i in range(len(x) if unusual else 0):
        out[i] = LOG_ZERO if x[i] + shift == 0.0 else math.log(x[i] + shift)


@kernel
def _entrywise(op: int, x: Any, out: Any) -> None:
    if op == EXP:
        for i in range(len(x)):
            out[i] = exp(x[i])
    elif op == LOG:
        _logs(x, 0.0, out)
    elif op == SIGMOID:
        for i in range(len(x)):
            out[i] = 1.0 / (1.0 + exp(-x[i]))
    elif op == LOG_SIGMOID:
        for i in range(len(x)):
            out[i] = exp(-abs(x[i]))
        for i in range(len(x)):
            out[i] = (x[i] if x[i] < 0 else 0.0) - log1p_up_to_one(out[i])
    elif op == MINUS_LOG1P:
        _logs(x, 1.0, out)
        for i in range(len(x)):
            near_zero = log1p_up_to_one(x[i])
            out[i] = -(near_zero if (x[i] >= 0.0) & (x[i] <= 1.0) else out[i])
    elif op == DIGAMMA:
        _logs(x, SHIFT, out)
        finish_digamma(x, out)
    else:
        steps, logs = np.empty(len(x)), np.empty(len(x))
        _logs(x, SHIFT, out)
        start_lgamma(x, out, steps)
        _logs(steps, 0.0, logs)
        for i in range(len(x)):
            out[i] = out[i] - logs[i] if 0.0 < x[i] < 1e30 else math.lgamma(x[i])


@kernel
def _on_matrices(op: int, v: Any, out: Any, a: Any, b: Any, count: Any, rows: Any, inner: Any, columns: Any) -> None:
    """Multiply, factorise or invert each matrix of a stack. One that is not positive definite has NaN in its root."""
    for _ in range(count):
        for i in range(rows):
            for j in range(columns):
                entry = 0.0
                if op == MATRIX_PRODUCT:
                    for k in range(inner):
                        entry += v[a + i * inner + k] * v[b + k * columns + j]
                elif op == CHOLESKY and j <= i:
                    entry = v[a + i * rows + j]
                    for k in range(j):
                        entry -= v[out + i * rows + k] * v[out + j * rows + k]
                    entry = np.sqrt(entry) if i == j else entry / v[out + j * rows + j]
                elif j <= i:
                    entry = 1.0 if i == j else 0.0
                    for k in range(j, i):
                        entry -= v[a + i * rows + k] * v[out + k * rows + j]
                    entry /= v[a + i * rows + i]
                v[out + i * columns + j] = entry
        out, a, b = out + rows * columns, a + rows * inner, b + inner * columns


@kernel
def run(program: Any) -> None:
    """Carry out each instruction. The offsets are unsigned, which lets the loops be vectorised."""
    instructions, v, codes, matrices, handle = program
    for line in range(len(instructions)):
        op, out, n = instructions[line, 0], instructions[line, 1], instructions[line, 2]
        a, m, b, table = instructions[line, 3], instructions[line, 4], instructions[line, 5], instructions[line, 6]
        if op == TIMES:
            for i in range(n):
                v[out + i] = _times(v[a + i], v[b + i])
        elif op == ADD:
            for i in range(n):
                v[out + i] = v[a + i] + v[b + i]
        elif op == TIMES_NUMBER:
            number = v[b]
            for i in range(n):
                v[out + i] = _times(v[a + i], number)
        elif op == ADD_NUMBER:
            number = v[b]
            for i in range(n):
                v[out + i] = v[a + i] + number
        elif op == DOT:
            total = 0.0
            for i in range(m):
                total += _times(v[a + i], v[b + i])
            v[out] = total
        elif op == GATHER:
            for i in range(n):
                v[out + i] = v[a + codes[table + i]]
        elif op == SCATTER:
            for i in range(n):
                v[out + i] = 0.0
            for i in range(m):
                v[out + codes[table + i]] += v[a + i]
        elif op == BY_ROWS:
            for i in range(n):
                total, row = 0.0, table + i * m
                for j in range(m):
                    total += matrices[row + j] * v[a + j]
                v[out + i] = total
        elif op == BY_COLUMNS:
            for i in range(n):
                v[out + i] = 0.0
            for j in range(m):
                number, column = v[a + j], table + j * n
                for i in range(n):
                    v[out + i] += matrices[column + i] * number
        elif op == POWER:
            exponent = v[b]
            if exponent == -1.0:
                for i in range(n):
                    v[out + i] = 1.0 / v[a + i]
            elif exponent == 0.5:
                for i in range(n):
                    v[out + i] = np.sqrt(v[a + i])
            else:
                for i in range(n):
                    v[out + i] = v[a + i] ** exponent
        elif EXP <= op <= DIGAMMA:
            _entrywise(op, v[a : a + n], v[out : out + n])
        elif op == ROW_MAX:
            width = m // n
            for i in range(n):
                highest = -np.inf
                for j in range(width):
                    highest = max(highest, v[a + i * width + j])
                v[out + i] = highest
        elif op == FORWARDS:
            for i in range(n):
                before = codes[table + i]
                v[out + i] = v[a + i] + v[b + i] * v[out + before] if before < i else v[a + i]
        elif op == BACKWARDS:
            for i in range(n):
                v[out + i] = v[a + i]
            for done in range(n):
                i = n - done - np.uint64(1)
                if codes[table + i] < i:
                    v[out + codes[table + i]] += v[b + i] * v[out + i]
        elif MATRIX_PRODUCT <= op <= TRIANGULAR_INVERSE:
            at = np.int64(table)
            count, rows, inner = np.int64(codes[at]), np.int64(codes[at + 1]), np.int64(codes[at + 2])
            _on_matrices(op, v, np.int64(out), np.int64(a), np.int64(b), count, rows, inner, np.int64(codes[at + 3]))
        else:
            _call(handle, table)
