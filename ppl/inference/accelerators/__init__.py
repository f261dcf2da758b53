"""Ways to start a sweep from further on than where the last one ended. Each builds on those before it."""

from ppl.inference.accelerators.base import Accelerator
from ppl.inference.accelerators.extrapolate import Extrapolator
from ppl.inference.accelerators.leaps import Leaps
from ppl.inference.accelerators.symmetric import Symmetric

__all__ = ["ACCELERATORS", "Accelerator"]

ACCELERATORS: tuple[type[Accelerator], ...] = (Symmetric, Leaps, Extrapolator)
