"""The functions that the tape's kernel computes for itself, against NumPy's and SciPy's."""

import numpy as np
import pytest

from ppl.inference.hamiltonian.tape import IN_KERNEL, Tape
from ppl.ir.functions import FUNCTIONS
from ppl.numerics.kernels.tape import run
from ppl.numerics.programs import Machine, Op, TapeProgram, Vector

POSITIVE = np.r_[np.geomspace(1e-20, 1e20, 801), np.linspace(0.01, 40, 999)]
EDGES = [0.0, 1e-305, 700.0, 1e300, np.inf, np.nan]


@pytest.mark.parametrize("function", IN_KERNEL)
def test_each_function_agrees_over_its_whole_range(function):
    points = POSITIVE if function == "digamma" else np.r_[POSITIVE, EDGES]
    points = np.r_[points, -points] if function in ("exp", "log", "sigmoid", "log_sigmoid") else points
    result = Tape().apply(function, x := Vector(Op.INPUT, len(points)))
    machine = Machine(TapeProgram([x], [], [result]))
    machine[x][:] = points
    run(machine.whole)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[function](points[:, None])[:, 0]
    np.testing.assert_allclose(machine[result], expected, rtol=2e-13, atol=1e-13 if "gamma" in function else 1e-300)
