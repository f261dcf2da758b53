"""Discrete Markov chains, solved by the forward-backward algorithm."""
