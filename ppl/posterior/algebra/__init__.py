"""Moments, densities and shares of the ELBO under a posterior, as expressions in its tables."""
