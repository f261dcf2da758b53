"""The signal that a moment or a density has no closed form, and a way to try for one."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from ppl.posterior.joint.posterior import JointPosterior

T = TypeVar("T")


class Inexact(Exception):
    """The algebra has no answer, so draws must give it."""


def attempt(posterior: JointPosterior, question: Hashable, derive: Callable[[], T]) -> T | None:
    """The result of some algebra, which is done once for all like data; `None` if it has none."""

    def answer() -> T | None:
        try:
            return derive()
        except Inexact:
            return None

    return posterior.remember(question, answer)
