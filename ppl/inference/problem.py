"""A model with its data: the analysis, the generated code, and the arrays that the code reads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from ppl.blocks.base.affine import BeginChanges, ChangesOfVariables
from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Score
from ppl.blocks.base.sample import Sample
from ppl.codegen.emit.source import load, write_source
from ppl.codegen.plan.sweep import Plan, plan_sweep, plan_update, rounded_size
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.codegen.runtime.workspace import Workspace
from ppl.conjugacy.analysis import Analysis, analyse
from ppl.conjugacy.batches import Batching, batching_of
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.limits import check_posteriors
from ppl.conjugacy.log_joint import Pattern
from ppl.conjugacy.refinement import Split
from ppl.data.dataset import Dataset
from ppl.data.digest import digest
from ppl.graph.model import Graph
from ppl.inference.pattern import pattern_of
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr

Factors = Mapping[str, Factor]


class Runner(Protocol):
    """The generated `sweep` of a plan, on some data. It returns the factors, with their `Score` if it takes one."""

    def __call__(self, q: Factors, update: Update = ..., local_steps: int = ...) -> Any: ...


@dataclass
class Compiler:
    """Derives and generates each thing once for a model. Data of much the same sizes shares the results."""

    graph: Graph
    _made: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        key = (len(self.graph.variables), key)
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def analysis(self, pattern: Pattern, sizes: Mapping[str, int] | None, choices: Choices) -> Analysis:
        sizes = None if sizes is None else {plate: rounded_size(size) for plate, size in sorted(sizes.items())}
        key = (pattern, None if sizes is None else tuple(sizes.items()), choices)
        return self.once(key, lambda: analyse(self.graph, pattern, sizes, choices))

    def plan(self, analysis: Analysis, held: frozenset[str] = frozenset()) -> Plan:
        return self.once((analysis, held), lambda: plan_sweep(analysis, held))

    def plan_for(self, analysis: Analysis, block: Block) -> Plan:
        return self.once((analysis, block.name), lambda: plan_update(analysis, block))

    def batching(self, analysis: Analysis) -> Batching:
        return self.once((analysis, Batching), lambda: batching_of(analysis))

    def module(self, plan: Plan) -> ModuleType:
        return self.once(plan, lambda: load(write_source(plan, self.graph)))

    def __getstate__(self) -> dict[str, Any]:
        return {"graph": self.graph, "_made": {}}


class Outline(NamedTuple):
    """A model's analysis for one pattern of gaps, and its generated code: a `Problem` less the data itself."""

    compiler: Compiler
    pattern: Pattern
    analysis: Analysis

    def on(self, dataset: Dataset, counted: Dataset) -> Problem:
        """`counted` is the dataset with weight 0 on its unused members."""
        problem = Problem.__new__(Problem)
        problem._set_up(self, dataset, counted)
        return problem


class Problem:
    """A problem is a model's analysis and generated code, with the data that the code runs on."""

    def __init__(self, compiler: Compiler | Graph, dataset: Dataset, choices: Choices | None = None) -> None:
        compiler = compiler if isinstance(compiler, Compiler) else Compiler(compiler)
        pattern, counted = pattern_of(compiler.graph, dataset)
        analysis = compiler.analysis(pattern, dataset.sizes | dataset.cell_sizes, choices or Choices())
        check_posteriors(analysis.blocks, {**analysis.sizes, **dataset.sizes})
        self._set_up(Outline(compiler, pattern, analysis), dataset, counted)

    def _set_up(self, outline: Outline, dataset: Dataset, counted: Dataset) -> None:
        self.compiler, self.pattern, self.analysis = outline
        self.graph, self.dataset = self.compiler.graph, dataset
        self.data = Workspace(self.graph, counted)
        self._bound: dict[Plan, Runner] = {}

    def with_choices(self, choices: Choices) -> Problem:
        """The same model and data, analysed again."""
        return Problem(self.compiler, self.dataset, choices)

    @property
    def outline(self) -> Outline:
        return Outline(self.compiler, self.pattern, self.analysis)

    def on(self, dataset: Dataset) -> Problem:
        """The same analysis for some of the members. The dataset comes with the weights of unused ones."""
        return self.outline.on(dataset, dataset)

    @property
    def plan(self) -> Plan:
        return self.compiler.plan(self.analysis)

    @property
    def observations(self) -> float:
        """How many values are observed."""
        return self.dataset.count(variable.name for variable in self.graph.of_kind("observed"))

    @property
    def all_rows(self) -> Environment:
        """The whole of the data. Where that is not in memory, reading an array of it raises a `DataError`."""
        return self.data

    @property
    def frame(self) -> Dataset:
        """A dataset with all the members of every plate, though perhaps not their values."""
        return self.dataset

    @property
    def partitioned(self) -> frozenset[str]:
        """The blocks whose factors lie with the partitions of the data, and not in this process."""
        return frozenset()

    def fingerprint(self) -> str:
        return digest(self.dataset)

    def evaluate(self, expr: Expr, axes: Sequence[Axis], moments: Environment) -> Any:
        """An expression's value on all of the rows."""
        return evaluate(expr, axes, moments)

    def changes_of_variables(self, kind: BeginChanges, q: Factors) -> ChangesOfVariables:
        """Begin affine changes to the variables of some factors, wherever their members lie."""
        return kind(q, self.analysis.expectation.block_names)

    def stored(self, state: Any) -> Any:
        """A method's state, with each of its arrays at hand. `restored` puts them back where they were."""
        return state

    def restored(self, state: Any) -> Any:
        return state

    def packed(self, q: Factors) -> dict[str, Any]:
        """The factors as plain data."""
        return {name: dict(factor.arrays) for name, factor in q.items()}

    def unpacked(self, packed: Mapping[str, Any]) -> dict[str, Factor]:
        return {name: self.plan.blocks[name].prepare(self.data).having(**arrays) for name, arrays in packed.items()}

    def runner(self, plan: Plan) -> Runner:
        if plan not in self._bound:
            module = self.compiler.module(plan)
            self._bound[plan] = partial(module.sweep, self.data, module.prepare(self.data))
        return self._bound[plan]

    def sweep(
        self, q: Factors, held: frozenset[str] = frozenset(), update: Update = coordinate_update, local_steps: int = 1
    ) -> tuple[Factors, Score]:
        """Update each block that is not held. Within a tile, local blocks alternate `local_steps` times."""
        return self.runner(self.compiler.plan(self.analysis, held))(q, update, local_steps)

    def update(self, block: Block, q: Factors, update: Update = coordinate_update) -> Factor:
        """One block's update. The factors that it reads must be `completed`."""
        return self.runner(self.compiler.plan_for(self.analysis, block))(q, update)[block.name]

    def completed(self, q: Factors) -> dict[str, Factor]:
        """The factors, with the transient ones solved and kept."""
        return {**q, **{name: self.update(self.plan.blocks[name], q) for name in self.plan.transient}}


@dataclass(frozen=True)
class Refinement:
    """The posterior q(g) q(rest | g), which stands in place of the product of the blocks' factors."""

    split: Split
    sample: Sample
    """The mean and variance of each unknown, and joint draws of all."""
    elbo: float
    points: int
    """How many weighted points held q(g)."""
    effective: float
    """How many independent draws those points are worth."""


@dataclass(frozen=True)
class Solution:
    """Where a method has got to on a problem: the factors of q, and the ELBO after each sweep."""

    problem: Problem
    factors: Factors
    """The factors of q, by block. A transient block's has no values until `problem.completed` gives it them."""
    history: tuple[float, ...]
    converged: bool
    unscored: int = 0
    """How many sweeps were run by a method that has no ELBO, and so no history."""
    sample: Sample | None = None
    """A sampler's draws, which stand for the posterior in place of the factors."""
    refinement: Refinement | None = None
    remembered: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What has been worked out from this solution, and would be dear to work out again."""
    estimate: float | None = None
    """An estimate of the log evidence, from a method that has no bound on it."""

    @property
    def is_exact(self) -> bool:
        """Whether q is the true posterior: the blocks cut nothing, and each factor holds all of its block's mass."""
        kept = (q for q in self.factors.values() if isinstance(q, Factor) and q.arrays)
        return self.problem.analysis.is_exact and all(q.is_resolved for q in kept)

    @property
    def sweeps(self) -> int:
        return len(self.history) + self.unscored

    @property
    def elbo(self) -> float | None:
        return self.refinement.elbo if self.refinement else self.history[-1] if self.history else None
