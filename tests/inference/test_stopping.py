"""The loop that iterates to convergence."""

import numpy as np

from ppl.inference.stopping import iterate


def halved(x, count):
    return x / 2


def test_it_stops_when_nothing_moves_or_the_steps_run_out():
    assert iterate(halved, 8.0, lambda before, after: after > 1, 10) == (1.0, True)
    assert iterate(halved, 8.0, lambda before, after: after > 1, 2) == (2.0, False)
    assert iterate(halved, 8.0, lambda before, after: after > 1, 0) == (8.0, False)


def test_each_member_stops_apart():
    stopped = []

    def narrow(x, is_moving):
        stopped.extend(x[~is_moving])
        return x[is_moving]

    last, converged = iterate(halved, np.array([12.0, 2.0, 40.0]), lambda before, after: after > 1, 10, narrow)
    assert converged and [*stopped, *last] == [1.0, 0.75, 0.625]
