"""Variational Bayes, derived for you: write a plate model, and get its diagram, its updates and a fast fit."""

from ppl import distributions as _distributions
from ppl import extend
from ppl.api.model import Model
from ppl.errors import ConvergenceWarning, DataError, Error, ModelError, NotConjugateError
from ppl.graph.declarations import Chain, Data, Declaration, Deterministic, Index, Param
from ppl.graph.expression import Expression
from ppl.graph.operations import exp, log, sigmoid, sqrt, sum, where
from ppl.graph.plates import Plate

__version__ = "0.1.0"

Bernoulli = Declaration(_distributions.Bernoulli)
Beta = Declaration(_distributions.Beta)
Binomial = Declaration(_distributions.Binomial)
Categorical = Declaration(_distributions.Categorical)
Dirichlet = Declaration(_distributions.Dirichlet)
Exponential = Declaration(_distributions.Exponential)
Flat = Declaration(_distributions.Flat)
Gamma = Declaration(_distributions.Gamma)
InverseGamma = Declaration(_distributions.InverseGamma)
InverseWishart = Declaration(_distributions.InverseWishart)
Jeffreys = Declaration(_distributions.Jeffreys)
LogNormal = Declaration(_distributions.LogNormal)
Multinomial = Declaration(_distributions.Multinomial)
MvNormal = Declaration(_distributions.MvNormal)
Normal = Declaration(_distributions.Normal)
Poisson = Declaration(_distributions.Poisson)
StickBreaking = Declaration(_distributions.StickBreaking)
VonMises = Declaration(_distributions.VonMises)
Wishart = Declaration(_distributions.Wishart)

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Chain",
    "ConvergenceWarning",
    "Data",
    "DataError",
    "Deterministic",
    "Dirichlet",
    "Error",
    "Exponential",
    "Expression",
    "Flat",
    "Gamma",
    "Index",
    "InverseGamma",
    "InverseWishart",
    "Jeffreys",
    "LogNormal",
    "Model",
    "ModelError",
    "Multinomial",
    "MvNormal",
    "Normal",
    "NotConjugateError",
    "Param",
    "Plate",
    "Poisson",
    "StickBreaking",
    "VonMises",
    "Wishart",
    "exp",
    "extend",
    "log",
    "sigmoid",
    "sqrt",
    "sum",
    "where",
]
