"""First values for the parameters of q, from which the printed updates can be run."""

from ppl.distributions.constraints import SIMPLEX, Constraint
from ppl.ir.nodes import Axis, Delta, Expr, Size, add
from ppl.render.derivation.document import noise


def typical(constraint: Constraint, entry: Expr, event: tuple[Axis, ...]) -> Expr:
    """A random value that meets a constraint, for an array whose last axes may be those of a vector or a matrix."""
    if constraint.rank == 2:
        return Delta(*event[-2:])
    if constraint is SIMPLEX:
        return 1 / Size(event[-1].plate)
    if constraint.low < 0:
        return noise("normal", entry)
    if constraint.high <= 1:
        return (1 + 2 * noise("uniform", entry)) / 4
    # The degrees of freedom of a matrix must exceed its size.
    return add(1, noise("uniform", entry), *(Size(axis.plate) for axis in event[1:]))
