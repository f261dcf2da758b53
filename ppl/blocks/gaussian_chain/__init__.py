"""Gaussian Markov chains, solved by eliminating a block-tridiagonal precision."""
