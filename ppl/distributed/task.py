"""What a partition does in one round: it runs the generated code on its rows, and hands back the sums."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ppl.blocks.base.factor import Factor
from ppl.codegen.emit.source import load
from ppl.codegen.runtime.updates import Recording
from ppl.distributed.datasets import PartitionData
from ppl.distributed.rounds import Key
from ppl.inference.problem import Factors, Outline

_module = lru_cache(maxsize=64)(load)


@dataclass(frozen=True)
class RoundTask:
    """The generated code of one round, the shared blocks that it sums for, and the local factors that it keeps."""

    source: str
    summed: frozenset[str]
    wanted: tuple[Key, ...]
    local_steps: int

    def run(
        self, partition: PartitionData, outline: Outline, q: Factors
    ) -> tuple[tuple[dict[str, Any], float], dict[Key, Factor]]:
        """The rows' share of each shared block's natural parameters and of the ELBO, and the rows' own factors."""
        module, recording = _module(self.source), Recording(self.summed)
        data = partition.problem(outline).data
        if self.source not in partition.known:
            partition.known[self.source] = module.prepare(data)
        result = module.sweep(data, partition.known[self.source], q, recording, self.local_steps)
        q, score = result if isinstance(result, tuple) else (result, None)
        solved = {(name, is_scored): (score.q if is_scored else q)[name] for name, is_scored in self.wanted}
        return (recording.naturals, score.elbo if score else 0.0), {
            key: f.having(**f.arrays) for key, f in solved.items()
        }
