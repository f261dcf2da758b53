"""A factor made of other factors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from ppl.blocks.base.factor import Factor
from ppl.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Composite(Factor):
    """A factor made of others, whose batch axes start with its own. It holds their arrays, to cut and join them."""

    blanks: Mapping[str, Factor]

    @cached_property
    def parts(self) -> dict[str, Factor]:
        return {
            role: replace(blank, shape=self.shape + blank.shape[len(self.shape) :], arrays=_of(role, self.arrays))
            for role, blank in self.blanks.items()
        }

    def of(self, **parts: Factor) -> Self:
        """Give the factor with these parts, which keep the means that they have already worked out."""
        whole = self.having(
            **{f"{role}/{key}": array for role, part in parts.items() for key, array in part.arrays.items()}
        )
        if parts.keys() == self.blanks.keys():
            vars(whole)["parts"] = parts
        return whole

    @property
    def is_well_conditioned(self) -> bool:
        return all(part.is_well_conditioned for part in self.parts.values())

    def coordinates(self) -> dict[str, Array]:
        return {
            f"{role}/{key}": array for role, part in self.parts.items() for key, array in part.coordinates().items()
        }

    def moved(self, coordinates: Mapping[str, Array]) -> Self:
        return self.of(**{role: part.moved(_of(role, coordinates)) for role, part in self.parts.items()})


def _of(role: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {key.removeprefix(f"{role}/"): array for key, array in arrays.items() if key.startswith(f"{role}/")}
