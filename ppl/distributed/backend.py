"""How the methods run on partitions. Only their starts and their minibatches differ from those in memory."""

from ppl.distributed.batches import PartitionedBatches
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.start import PartitionedStarter
from ppl.inference.backend import Backend, Searcher
from ppl.inference.minibatches import Batches
from ppl.inference.options import Options
from ppl.inference.problem import Problem


class PartitionedBackend(Backend):
    """A start is found on a sample of the rows, and each minibatch takes members from every partition."""

    def starter(self, problem: Problem, options: Options) -> Searcher:
        assert isinstance(problem, PartitionedProblem)
        return PartitionedStarter(problem, options)

    def minibatches(self, problem: Problem, options: Options) -> Batches:
        assert isinstance(problem, PartitionedProblem)
        return PartitionedBatches(problem, options)
