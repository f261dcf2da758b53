"""The options of a fit, checked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ppl.errors import ModelError, check_whole
from ppl.inference.journal import Journal


@dataclass(frozen=True)
class Options:
    """How a fit is run, as `Model.fit` documents. What is fitted is in `Choices`."""

    init: Any = None
    """A mapping from names to values, or the `Solution` of an earlier fit."""
    restarts: int = 1
    seed: int = 0
    max_sweeps: int = 2000
    tol: float | None = None
    threads: int | None = None
    progress: bool | None = None
    callback: Callable[[Any], object] | None = None
    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    batch_size: int | None = None
    journal: Journal | None = None

    def __post_init__(self) -> None:
        counts = dict.fromkeys(("restarts", "max_sweeps", "threads", "batch_size", "draws", "chains"), 1)
        for name, least in {**counts, "seed": 0, "warmup": 0}.items():
            if getattr(self, name) is not None or getattr(Options, name) is not None:
                check_whole(f"{name}=", getattr(self, name), least)
        if self.tol is not None and not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ModelError(f"`tol=` must be a number that is not negative, but got {self.tol!r}.")
        if self.callback is not None and not callable(self.callback):
            raise ModelError(f"`callback=` must be a function, but got {self.callback!r}.")
