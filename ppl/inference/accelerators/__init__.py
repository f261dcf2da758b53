"""Ways to start a sweep from further on than where the last one ended. Each builds on those before it."""

from ppl.inference.accelerators.base import Accelerator
from ppl.inference.accelerators.extrapolate import Extrapolator
from ppl.inference.accelerators.mackay import MacKayUpdate
from ppl.inference.accelerators.parameter_expansion import ParameterExpansion

__all__ = ["ACCELERATORS", "Accelerator"]

ACCELERATORS: tuple[type[Accelerator], ...] = (ParameterExpansion, MacKayUpdate, Extrapolator)
