"""Mean-field variational Bayes: coordinate ascent on the ELBO, with a posterior for every latent variable."""

from ppl.conjugacy.method import MEAN_FIELD
from ppl.inference.driver import Driver
from ppl.inference.run import ascend

VB = Driver(MEAN_FIELD, ascend)
