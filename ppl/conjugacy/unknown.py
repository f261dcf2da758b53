"""The unknowns of a log joint."""

from dataclasses import dataclass

from ppl.distributions import Distribution
from ppl.distributions.constraints import BINARY, MEMBER, Constraint
from ppl.ir.nodes import Axis, Ref
from ppl.ir.plates import BIT


@dataclass(frozen=True)
class Unknown:
    """A variable that the fit must find: a latent variable, a `Param`, or the missing values of an observed one."""

    name: str
    axes: tuple[Axis, ...]
    support: Constraint
    prior: Distribution | None = None
    states: str | None = None
    """The plate that a category ranges over."""
    is_point: bool = False
    """Whether it is set to maximise the ELBO, and has no posterior."""
    is_drawn: bool = False
    """Whether a point is drawn from its complete conditional instead."""
    is_deflated: bool = False
    """Whether its Gaussian block is ill-conditioned, and must hold its loosest directions apart."""
    is_governing: bool = False
    """Whether a point is set to each of the weighted points of a refinement instead."""

    @property
    def ref(self) -> Ref:
        """One entry of the variable, at its own axes."""
        return Ref(self.name, self.axes)

    @property
    def batch_axes(self) -> tuple[Axis, ...]:
        """The axes along which it repeats, which are all but those of one vector or matrix value."""
        return self.axes[: len(self.axes) - self.support.rank]

    @property
    def is_flat(self) -> bool:
        """Whether only the data can make its posterior proper."""
        return not (self.prior and self.prior.is_proper)

    @property
    def is_selector(self) -> bool:
        """Whether it is a Categorical or a Bernoulli, whose states can be summed over."""
        return self.support in (MEMBER, BINARY)

    @property
    def is_real(self) -> bool:
        """Whether each entry may be any real number."""
        return (
            self.support.low == -self.support.high == float("-inf")
            and self.support.rank < 2
            and not self.support.increasing
        )


def states_of(selector: Unknown) -> str:
    """Return the plate whose members are a selector's states."""
    return selector.states or BIT
