"""What `CoordinateAscent` asks of an accelerator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ppl.inference.problem import Factors, Problem
from ppl.ir.bindings import Bindings
from ppl.ir.nodes import Axis, Expr

LONGEST_REST = 16


class Accelerator(ABC):
    """A source of a bolder start for the next sweep, which is kept only if the ELBO then does not fall."""

    def __init__(self, problem: Problem, held: frozenset[str]) -> None:
        self.problem, self.held = problem, held
        self._memory: dict[str, Any] = {"rest": 0, "next rest": 2}
        """All that it carries from sweep to sweep: numbers and arrays, in lists and dicts."""

    def memory(self) -> dict[str, Any]:
        return self._memory

    def recall(self, memory: dict[str, Any]) -> None:
        self._memory = memory

    @abstractmethod
    def proposal(self, swept: Factors, ahead: Factors) -> Factors | None:
        """`swept` is the result of the last sweep, and `ahead` is what earlier accelerators have made of it."""

    def began(self, start: Factors) -> None:  # noqa: B027
        """The sweep from these factors was kept."""

    def failed(self) -> None:
        """Each failure doubles the rest that follows."""
        self._memory["rest"] = self._memory["next rest"]
        self._memory["next rest"] = min(2 * self._memory["rest"], LONGEST_REST)

    def is_rested(self) -> bool:
        """Count one sweep, and say whether the rest after the last failure is over."""
        self._memory["rest"] -= 1
        self._memory["next rest"] = max(2, self._memory["next rest"] - (self._memory["rest"] < -1))
        return bool(self._memory["rest"] < 0)


@dataclass(frozen=True)
class MomentReader:
    """Evaluates expressions in the data and the expected statistics of some factors, over all of the rows."""

    problem: Problem
    q: Factors

    def __call__(self, expr: Expr, *axes: Axis) -> Any:
        return self.problem.evaluate(expr, axes, Bindings(self.problem.data, factors=self.q))
