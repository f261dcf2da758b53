"""Finding the unknowns that set the precision of a Gaussian."""

from __future__ import annotations

from collections.abc import Iterator

from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term
from ppl.ir.matrices import Inverse
from ppl.ir.nodes import Expr, Ref, base_and_exponent, mul
from ppl.ir.variational import Residual


def is_squared_residual(term: Term) -> bool:
    return sum(isinstance(atom, Residual) for atom in term.atoms) == 2


def precision_powers(term: Term, joint: LogJoint) -> Iterator[tuple[Ref, float]]:
    """Yield each unknown that multiplies a squared residual, with its power: 1 for a precision, and -2 for an sd."""
    for base, exponent in map(base_and_exponent, term.atoms):
        base, exponent = (base.body, -1.0) if isinstance(base, Inverse) else (base, exponent)
        if isinstance(base, Ref) and base.role == "value" and base.name in joint.unknowns:
            yield base, exponent


def noise_precisions(joint: LogJoint) -> Iterator[tuple[str, Expr]]:
    """Yield each Gaussian, observed or itself a point, whose precision has point estimates, with that part of it."""
    points = {name for name, u in joint.unknowns.items() if u.is_point and not u.is_drawn and not u.is_selector}
    for name, terms in joint.terms.items():
        for term in terms if name in points or joint.graph[name].kind == "observed" else ():
            others = [atom for atom in term.atoms if not isinstance(atom, Residual)]
            scales = [atom for atom in others if set() < atom.names & joint.unknowns.keys() <= points]
            if scales and is_squared_residual(term):
                yield name, mul(*scales)
