"""Moments, densities and shares of the bound under a belief, as expressions in its tables."""
