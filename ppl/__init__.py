"""Variational Bayes, derived for you: write a plate model, and get its diagram, its updates and a fast fit."""

from ppl import analytic, extend
from ppl import distributions as _distributions
from ppl.api.choosing import compare, learning_coefficient, wbic
from ppl.api.fit import Fit, load
from ppl.api.model import Model
from ppl.errors import (
    ConvergenceWarning,
    DataError,
    Error,
    ModelError,
    NotConjugateError,
    PriorWarning,
    StorageError,
    UncorrectedWarning,
)
from ppl.graph.declarations import Chain, Data, Declaration, Deterministic, Index, Ordered, Param
from ppl.graph.expression import Expression
from ppl.graph.operations import cos, exp, identity, log, sigmoid, sin, sqrt, sum, survival, where
from ppl.graph.plates import Plate

__version__ = "0.3.0"

Bernoulli = Declaration(_distributions.Bernoulli)
Beta = Declaration(_distributions.Beta)
Binomial = Declaration(_distributions.Binomial)
Categorical = Declaration(_distributions.Categorical)
Cauchy = Declaration(_distributions.Cauchy)
Dirichlet = Declaration(_distributions.Dirichlet)
Exponential = Declaration(_distributions.Exponential)
Flat = Declaration(_distributions.Flat)
Gamma = Declaration(_distributions.Gamma)
HalfCauchy = Declaration(_distributions.HalfCauchy)
HalfNormal = Declaration(_distributions.HalfNormal)
InverseGamma = Declaration(_distributions.InverseGamma)
InverseWishart = Declaration(_distributions.InverseWishart)
Jeffreys = Declaration(_distributions.Jeffreys)
LKJ = Declaration(_distributions.LKJ)
Laplace = Declaration(_distributions.Laplace)
LogNormal = Declaration(_distributions.LogNormal)
Logistic = Declaration(_distributions.Logistic)
Multinomial = Declaration(_distributions.Multinomial)
MvNormal = Declaration(_distributions.MvNormal)
NegativeBinomial = Declaration(_distributions.NegativeBinomial)
Normal = Declaration(_distributions.Normal)
Ordinal = Declaration(_distributions.Ordinal)
Poisson = Declaration(_distributions.Poisson)
StickBreaking = Declaration(_distributions.StickBreaking)
StudentT = Declaration(_distributions.StudentT)
Uniform = Declaration(_distributions.Uniform)
VonMises = Declaration(_distributions.VonMises)
Weibull = Declaration(_distributions.Weibull)
Wishart = Declaration(_distributions.Wishart)

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chain",
    "ConvergenceWarning",
    "Data",
    "DataError",
    "Deterministic",
    "Dirichlet",
    "Error",
    "Exponential",
    "Expression",
    "Fit",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Index",
    "InverseGamma",
    "InverseWishart",
    "Jeffreys",
    "LKJ",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Model",
    "ModelError",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "NotConjugateError",
    "Ordered",
    "Ordinal",
    "Param",
    "Plate",
    "Poisson",
    "PriorWarning",
    "StickBreaking",
    "StorageError",
    "StudentT",
    "UncorrectedWarning",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "analytic",
    "compare",
    "cos",
    "exp",
    "extend",
    "identity",
    "learning_coefficient",
    "load",
    "log",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "survival",
    "wbic",
    "where",
]
