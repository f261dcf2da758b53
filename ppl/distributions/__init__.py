"""One declaration for each distribution: constraints, support, log density and statistics. Knows no model."""

from ppl.distributions.base import Distribution, Family, Parameter, Spelling
from ppl.distributions.circular import VonMises
from ppl.distributions.discrete import Bernoulli, Binomial, Categorical, Multinomial, NegativeBinomial, Poisson
from ppl.distributions.gaussian import MvNormal, Normal
from ppl.distributions.heavy import Cauchy, Laplace, Logistic, StudentT
from ppl.distributions.improper import Flat, Jeffreys
from ppl.distributions.ordinal import Ordinal
from ppl.distributions.positive import Exponential, HalfCauchy, HalfNormal, LogNormal, Weibull
from ppl.distributions.proportions import Beta, Dirichlet
from ppl.distributions.scales import LKJ, Gamma, InverseGamma, InverseWishart, RootInverseGamma, ScaleFamily, Wishart
from ppl.distributions.sticks import BetaSticks, StickBreaking
from ppl.distributions.truncated import Uniform

FAMILIES: tuple[type[Family], ...] = (
    Gamma,
    InverseGamma,
    RootInverseGamma,
    LogNormal,
    Wishart,
    InverseWishart,
    Beta,
    Dirichlet,
    VonMises,
)
"""The families that are tried, in this order, for the posterior of a prior that names none."""

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Beta",
    "BetaSticks",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Family",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "InverseWishart",
    "Jeffreys",
    "Laplace",
    "LogNormal",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Parameter",
    "Poisson",
    "RootInverseGamma",
    "ScaleFamily",
    "Spelling",
    "StickBreaking",
    "StudentT",
    "VonMises",
    "Wishart",
    "Cauchy",
    "Logistic",
    "Weibull",
    "LKJ",
    "Ordinal",
    "Uniform",
]
