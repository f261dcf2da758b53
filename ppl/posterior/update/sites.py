"""What rows that are put away have told each block, as terms of a log density.

Their terms are linear in the block's statistics, so the sum of their coefficients can stand for them all: a site.
Priors stay in the model as they were, and go on learning.
"""

from __future__ import annotations

import numpy as np

from ppl.blocks.base.algebra import (
    Site,
)
from ppl.blocks.base.block import Block
from ppl.codegen.plan.sweep import Plan, Step
from ppl.codegen.runtime.updates import Recording
from ppl.conjugacy.natural_parameters import natural_parameters
from ppl.inference.problem import Factors, Problem


def natural_parameters_from(problem: Problem, q: Factors, block: Block, names: frozenset[str]) -> Site:
    """The natural parameters that the densities of some variables give a block, about its present means."""
    analysis = problem.analysis

    def plan() -> Plan:
        terms = [term for name, own in analysis.joint.terms.items() if name in names for term in own]
        naturals = natural_parameters(block, terms, analysis.expectation)
        blocks = {other.name: other for other in analysis.blocks}
        return Plan((Step(shared=(block,)),), {block.name: naturals}, [], {}, blocks, analysis.sizes)

    run = problem.runner(problem.compiler.once((analysis, "heard", block.name, names), plan))
    run(q, recording := Recording([block.name]))
    return {
        key: np.broadcast_to(value, [problem.data.size(axis.plate) for axis in block.axes(key)])
        for key, value in recording.naturals[block.name].items()
    }
