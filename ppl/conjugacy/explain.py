"""Telling a model's author why it is not conjugate."""

from ppl.conjugacy.block import Refusal
from ppl.conjugacy.joint import Joint
from ppl.errors import NotConjugateError


def not_conjugate(name: str, refusal: Refusal, joint: Joint) -> NotConjugateError:
    place = f" in the density of {refusal.at.factor!r}" if refusal.at else ""
    return NotConjugateError(f"{name!r} is not conjugate{place}: {refusal.reason}.")
