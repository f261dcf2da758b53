"""The methods that run on partitions. Only their starts and batches differ from those in memory."""

from functools import partial

from ppl.distributed.batches import PartitionedBatches
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.start import carried_over, starter_on_sample
from ppl.inference.methods import Drivers
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.inference.run import Run, ascend, climb, resumed
from ppl.inference.svi import runs_on


def _ascents(problem: Problem, options: Options) -> Run:
    assert isinstance(problem, PartitionedProblem)
    starter = starter_on_sample(problem, options)
    return lambda rng: climb(
        resumed(problem, options) or carried_over(problem, starter.start(rng), options.init), options
    )


def _stochastic_runs(problem: Problem, options: Options) -> Run:
    assert isinstance(problem, PartitionedProblem)
    return runs_on(PartitionedBatches(problem, options), _ascents)


DRIVERS: Drivers = {
    **dict.fromkeys(("vb", "em", "map"), partial(ascend, method=_ascents)),
    "svi": partial(ascend, method=_stochastic_runs),
}
