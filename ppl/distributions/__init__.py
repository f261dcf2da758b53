"""One declaration for each distribution: constraints, support, log density and statistics. Knows no model."""

from ppl.distributions.base import Distribution, Family, Parameter, Spelling
from ppl.distributions.discrete import Bernoulli, Categorical, Poisson
from ppl.distributions.gaussian import MvNormal, Normal
from ppl.distributions.positive import Gamma, Wishart
from ppl.distributions.proportions import Beta, Dirichlet

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Family",
    "Gamma",
    "MvNormal",
    "Normal",
    "Parameter",
    "Poisson",
    "Spelling",
    "Wishart",
]
