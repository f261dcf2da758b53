"""Discrete variables, whose q is a table over their joint states."""
