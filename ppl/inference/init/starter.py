"""The start of a fit, and the search that follows once its first ascent has settled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.distributions.constraints import SIMPLEX
from ppl.errors import ModelError
from ppl.inference.cavi import FRESH_STEPS, CoordinateAscent
from ppl.inference.damping import Damper
from ppl.inference.init.context import InitContext
from ppl.inference.init.racing import chase
from ppl.inference.init.sample import sample_of
from ppl.inference.init.search import OptimumSearch, allowance
from ppl.inference.init.strategies import JITTER, Starts
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution

# Beyond this many operations in a sweep, a method that forms tables itself is not given a searched start.
LARGE_FLOPS = 2.5e7


class Starter:
    """A starter gives a problem its first ascent, and looks for a better one."""

    def __init__(self, problem: Problem, options: Options, blanks: Mapping[str, Factor] | None = None) -> None:
        """`blanks` are factors with no values yet, for a method that prepares its own."""
        self.problem, self.options = problem, options
        self.earlier = options.init if isinstance(options.init, Solution) else None
        self.context = InitContext(problem, None if self.earlier else options.init, blanks)
        self.starts = Starts(self.context, options.seed)

    def first(self, rng: np.random.Generator, attempt: int = 0) -> CoordinateAscent:
        """Return an ascent that has not yet swept. Each attempt starts in another way."""
        if self.earlier:
            return CoordinateAscent(self.problem, self.resumed(self.earlier, rng))
        return self._ascent(self.starts.start(attempt, rng))

    @property
    def searches(self) -> bool:
        """Whether there are components to search over. A fit that goes on from another stays at its maximum."""
        return not self.earlier and bool(self.context.components or self.context.tied)

    def improved(self, ascent: CoordinateAscent, rng: np.random.Generator) -> CoordinateAscent:
        """Return the highest ascent that a search from a settled one finds, which may be that one."""
        sample = sample_of(self.problem, rng) if self.options.init is None else None
        if not (sweeps := allowance(self.problem, ascent.passes, sample)):
            return ascent
        if not sample:
            return OptimumSearch(self.starts, ascent, sweeps, rng).run()
        on_sample = Starter(sample, self.options)
        return on_sample.improved_elsewhere(
            ascent,
            Solution(self.problem, ascent.score.q, (), False),
            lambda own: OptimumSearch(on_sample.starts, own, sweeps, rng).run(),
            lambda found: self._ascent(self.resumed(Solution(sample, found.score.q, (), False), rng)),
            rng,
        )

    def _ascent(self, q: Factors) -> CoordinateAscent:
        return CoordinateAscent(self.problem, q, self.context.held, self.context.fresh)

    def improved_elsewhere(
        self,
        whole: CoordinateAscent,
        shared: Solution,
        improve: Callable[[CoordinateAscent], CoordinateAscent],
        carried: Callable[[CoordinateAscent], CoordinateAscent],
        rng: np.random.Generator,
    ) -> CoordinateAscent:
        """Improve an ascent on all of the data, of which this starter's problem is a sample.

        The `shared` factors move to the sample and are improved there. A better maximum is `carried` back, and is kept
        if it is better on all of the data too.
        """
        own = chase(self._ascent(self.resumed(shared, rng)))
        if (found := improve(own)) is own:
            return whole
        rival = chase(carried(found), whole.score.elbo)
        return rival if rival.score.elbo > whole.score.elbo else whole

    def start(self, rng: np.random.Generator) -> CoordinateAscent:
        """Return a start whose search is already done, for a method that does not climb the ELBO itself."""
        first = self.first(rng)
        if not self.searches or not allowance(self.problem, 0):
            return first
        best = self.improved(chase(first), rng)
        return CoordinateAscent(self.problem, best.q, self.context.held, best.fresh)

    def unswept(self, rng: np.random.Generator, jitter: float = JITTER) -> Factors:
        """Return a start for a method with steps of its own. Large tables come jittered: a sweep would harden them."""
        context = self.context
        is_tables = all(u.is_selector or (u.support is SIMPLEX and not u.is_point) for u in context.unknowns.values())
        is_large = self.problem.analysis.flops > LARGE_FLOPS
        if self.options.init is None and is_tables and is_large and not self.starts.seeding.features:
            return context.points(self.starts.placed(rng, context.scales, jitter))
        return self.start(rng).q

    def resumed(self, earlier: Solution, rng: np.random.Generator) -> Factors:
        """Return the factors of an earlier solution for the blocks that it shares, with the rest solved from those."""
        context, kept = self.context, {}
        for block in (block for block in context.blocks if block in earlier.problem.analysis.blocks):
            plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
            now, then = self.problem.dataset.labels, earlier.problem.dataset.labels
            is_kept = block.name not in self.problem.plan.transient and earlier.factors[block.name].arrays
            if is_kept and all(np.array_equal(now.get(plate, ()), then.get(plate, ())) for plate in plates):
                blank, arrays = context.blanks[block.name], earlier.factors[block.name].arrays
                # What a blank factor holds comes from the present data.
                kept[block.name] = replace(blank, arrays={**arrays, **blank.arrays} if blank.arrays else arrays)
        if len(context.blocks) > 1 and not kept:
            raise ModelError("The fit given as `init=` has no block in common with this one. Give values by name.")
        q = context.points(self.starts.placed(rng, context.scales)) | kept
        return Damper(self.problem, frozenset(kept)).first_sweep(q, FRESH_STEPS)[0]
