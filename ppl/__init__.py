"""Variational Bayes, derived for you: write a plate model, and get its diagram, its updates and a fast fit."""

from ppl import distributions as _distributions
from ppl.api.model import Model
from ppl.errors import ConvergenceWarning, DataError, Error, ModelError, NotConjugateError
from ppl.graph.declarations import Chain, Data, Declaration, Deterministic, Index, Param
from ppl.graph.expression import Expression
from ppl.graph.operations import exp, log, sigmoid, sqrt, sum, where
from ppl.graph.plates import Plate

__version__ = "0.1.0"

Bernoulli = Declaration(_distributions.Bernoulli)
Beta = Declaration(_distributions.Beta)
Categorical = Declaration(_distributions.Categorical)
Dirichlet = Declaration(_distributions.Dirichlet)
Exponential = Declaration(_distributions.Exponential)
Flat = Declaration(_distributions.Flat)
Gamma = Declaration(_distributions.Gamma)
Jeffreys = Declaration(_distributions.Jeffreys)
MvNormal = Declaration(_distributions.MvNormal)
Normal = Declaration(_distributions.Normal)
Poisson = Declaration(_distributions.Poisson)
Wishart = Declaration(_distributions.Wishart)

__all__ = [
    "Bernoulli",
    "Beta",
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
    "Jeffreys",
    "Model",
    "ModelError",
    "MvNormal",
    "Normal",
    "NotConjugateError",
    "Param",
    "Plate",
    "Poisson",
    "Wishart",
    "exp",
    "log",
    "sigmoid",
    "sqrt",
    "sum",
    "where",
]
