"""The methods of inference. Each drives the same generated updates, and gives a `Solution`."""

from collections.abc import Callable, Mapping

from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.run import ascend

Watch = Callable[[Solution], object] | None

DRIVERS: Mapping[str, Callable[[Problem, Options, Watch], Solution]] = {"vb": ascend}


def solve(problem: Problem, options: Options, watch: Watch = None) -> Solution:
    """`watch` sees the solution so far after each sweep."""
    return DRIVERS[problem.analysis.choices.method](problem, options, watch)
