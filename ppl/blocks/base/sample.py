"""The draws of a sampler, as one factor over all the unknowns."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Discrete, Marginal
from ppl.errors import ModelError
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array
from ppl.numerics.diagnostics import effective_size, half_sample_mode, r_hat

LOG_JOINT = "log joint"


@dataclass(frozen=True, kw_only=True)
class Sample(Factor):
    """A posterior that is known by its draws. Each variable has these arrays, by such keys as "draws mu".

    - "draws": over draws, chains and its own axes. A `thinned` variable has only every `stride`-th draw.
    - "mean" and "var": over every draw. A selector has just a mean, the share of each state.
    - "trace": every draw of the entries of the mean whose flat positions are "traced".
    """

    variables: tuple[str, ...]
    binary: frozenset[str]
    thinned: frozenset[str]
    stride: int
    relabelled: Mapping[str, int]
    """The number of draws whose labels were permuted to agree with the rest, for each plate of components."""
    is_ordered: bool = False
    """Whether `stream` goes through the chains in order, one after another."""

    @property
    def length(self) -> int:
        """The number of draws in each chain."""
        return len(self.arrays[LOG_JOINT])

    @property
    def chains(self) -> int:
        return int(self.arrays[LOG_JOINT].shape[1])

    def steps(self, names: Collection[str]) -> range:
        """The draws at which all these variables were kept."""
        return range(0, self.length, 1 if self.thinned.isdisjoint(names) else self.stride)

    def count(self, names: Collection[str]) -> int:
        """How many joint draws of these variables there are."""
        return len(self.steps(names)) * self.chains

    def stream(self, rng: np.random.Generator, n: int, size: int, names: Collection[str]) -> Iterator[dict[str, Array]]:
        """No draw comes twice until all have come once."""
        names = [name for name in self.variables if name in names]
        steps = np.array(self.steps(names))
        count = self.count(names)
        picks = np.resize(np.arange(count) if self.is_ordered else rng.permutation(count), n)
        for start in range(0, n, size):
            chains, positions = np.divmod(picks[start : start + size], len(steps))
            yield {
                name: self._at(name, positions if name in self.thinned else steps[positions], chains) for name in names
            }

    def _at(self, name: str, rows: Array, chains: Array) -> Array:
        draws: Array = self.arrays[f"draws {name}"][rows, chains]
        return draws if f"var {name}" in self.arrays else draws.astype(np.intp)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return next(self.stream(rng, n, n, self.variables))

    def marginal(self, name: str) -> Marginal:
        if f"var {name}" not in self.arrays:
            return Discrete(self.arrays[f"mean {name}"], name in self.binary)
        draws = self.arrays[f"draws {name}"]
        pooled = draws.reshape(len(draws) * self.chains, *draws.shape[2:])
        return Empirical(pooled, self.arrays[f"mean {name}"], self.arrays[f"var {name}"])

    @cached_property
    def diagnostics(self) -> dict[str, tuple[Array, Array]]:
        """The R-hat and the effective sample size of each variable's traced entries."""
        traces = {name: self.arrays[f"trace {name}"] for name in self.variables}
        return {name: (r_hat(trace), effective_size(trace)) for name, trace in traces.items()}

    def modes(self) -> dict[str, Array]:
        """Entry by entry, since draws do not tell the joint mode."""
        return {name: self.marginal(name).mode() for name in self.variables}

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Sample:
        arrays = dict(self.arrays)
        for name, axis in axis_of.items():
            for key, lead in (("draws", 2), ("mean", 0), ("var", 0)):
                if f"{key} {name}" in arrays:
                    arrays[f"{key} {name}"] = arrays[f"{key} {name}"].take(rows, lead + axis)
            arrays |= {key: arrays[key][..., :0] for key in (f"trace {name}", f"traced {name}") if key in arrays}
        return self.having(**arrays)

    def without(self, names: Collection[str]) -> Sample:
        """The variables keep their shapes, on which the batches of the others' draws depend, and hold zeros."""
        kinds = ("draws", "mean", "var", "trace", "traced")
        gone = {key: self.arrays[key] for kind in kinds for name in names if (key := f"{kind} {name}") in self.arrays}
        zeros = {key: np.broadcast_to(np.zeros((), array.dtype), array.shape) for key, array in gone.items()}
        return self.having(**{**self.arrays, **zeros})

    def path(self, name: str) -> Array:
        raise ModelError(f"Draws give {name!r} no most probable path. See `.mode` and `.sample()`, or fit by VB.")

    def filtered(self, name: str) -> Marginal:
        raise ModelError(f"Draws of {name!r} have seen all the data, so they give no filtered marginals. Fit by VB.")

    def updated(self, natural: Natural) -> Factor:
        raise ModelError("Draws have no natural parameters to update. Fit again with all the data.")

    def compute(self, statistic: Statistic) -> Array:
        return self.arrays[" ".join(statistic)]

    def at(self, values: Mapping[str, Array]) -> Factor:
        raise ModelError("Draws cannot be moved to other values. Pass those as `init=` to a new fit.")


@dataclass
class Empirical(Marginal):
    """The marginal of some draws."""

    draws: Array
    average: Array
    variance: Array

    def __post_init__(self) -> None:
        self.family, self.params = "Draws", {}

    def mean(self) -> Array:
        return self.average

    def var(self) -> Array:
        return self.variance

    def mode(self) -> Array:
        return half_sample_mode(self.draws)

    def quantile(self, probability: float) -> Array:
        return np.asarray(np.quantile(self.draws, probability, axis=0))

    def cov(self) -> Array:
        centred = np.moveaxis(self.draws - self.average, 0, -1)
        return centred @ centred.swapaxes(-1, -2) / len(self.draws)
