"""Models whose variational optimum has a closed form, because it treats each singular value alone."""

from ppl.analytic.additive import Decomposition, sparse_additive
from ppl.analytic.factorization import Factorization, factorize
from ppl.analytic.regression import Regression, reduced_rank_regression

__all__ = ["Decomposition", "Factorization", "Regression", "factorize", "reduced_rank_regression", "sparse_additive"]
