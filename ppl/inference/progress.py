"""The progress bar of a fit."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.thresholds import thresholds


@contextmanager
def progress_bar(problem: Problem, options: Options) -> Iterator[Callable[[Solution], None]]:
    """Give a function to call after each sweep. The bar appears only once a fit has proved long, or if asked for."""
    began, bar = time.monotonic(), None

    def report(solution: Solution) -> None:
        nonlocal bar
        if bar is None and (
            options.progress or (options.progress is None and time.monotonic() - began > thresholds.seconds_before_bar)
        ):
            from tqdm import tqdm

            done = solution.sweeps - 1
            bar = tqdm(desc=problem.graph.name, unit=" sweeps", initial=done, leave=False, disable=_hidden(options))
        if bar is not None:
            bar.set_postfix_str("" if solution.elbo is None else f"ELBO {solution.elbo:,.2f}", refresh=False)
            bar.update(max(solution.sweeps - bar.n, 1))

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


def _hidden(options: Options) -> bool:
    """Unasked, the bar is for a person at a terminal or a notebook, and stays out of logs."""
    return not (options.progress or sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))
