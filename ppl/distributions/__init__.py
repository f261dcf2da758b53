"""One declaration for each distribution: constraints, support, log density and statistics. Knows no model."""

from ppl.distributions.base import Distribution, Family, Parameter, Spelling
from ppl.distributions.discrete import Bernoulli, Categorical, Poisson
from ppl.distributions.gaussian import MvNormal, Normal
from ppl.distributions.improper import Flat, Jeffreys
from ppl.distributions.positive import Exponential, Gamma, Wishart
from ppl.distributions.proportions import Beta, Dirichlet

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Family",
    "Flat",
    "Gamma",
    "Jeffreys",
    "MvNormal",
    "Normal",
    "Parameter",
    "Poisson",
    "Spelling",
    "Wishart",
]
