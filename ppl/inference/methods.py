"""The methods of inference. Each drives the same generated updates, and gives a `Solution`."""

from collections.abc import Callable, Mapping
from functools import partial

from ppl.errors import ModelError
from ppl.inference.collapsed.cvb0 import averaging_runs
from ppl.inference.gibbs import sample
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.run import ascend
from ppl.inference.svi import stochastic_runs

Watch = Callable[[Solution], object] | None
Drivers = Mapping[str, Callable[[Problem, Options, Watch], Solution]]

DRIVERS: Drivers = {
    "vb": ascend,
    "em": ascend,
    "map": ascend,
    "gibbs": sample,
    "svi": partial(ascend, method=stochastic_runs),
}
COLLAPSED_DRIVERS: Drivers = {"vb": partial(ascend, method=averaging_runs), "gibbs": sample}


def solve(problem: Problem, options: Options, watch: Watch = None, drivers: Drivers | None = None) -> Solution:
    """`watch` sees the solution so far after each sweep."""
    choices, method = problem.analysis.choices, problem.analysis.choices.method
    for name in ("restarts", "max_sweeps", "tol") if method == "gibbs" else ("draws", "warmup", "chains"):
        if getattr(options, name) != getattr(Options, name):
            raise ModelError(
                f"`{name}=` means nothing to method={method!r}. Only method='gibbs' takes `draws=`, `warmup=` and "
                "`chains=`, in place of `max_sweeps=`, `tol=` and `restarts=`."
            )
    if options.batch_size and choices.method != "svi":
        raise ModelError(f"`batch_size=` goes with method='svi', but the method is {choices.method!r}.")
    return (drivers or (COLLAPSED_DRIVERS if choices.collapse else DRIVERS))[choices.method](problem, options, watch)
