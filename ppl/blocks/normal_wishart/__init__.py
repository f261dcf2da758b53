"""Gaussians jointly with a precision that scales them: Normal-Gamma and Normal-Wishart."""
