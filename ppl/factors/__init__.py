"""The posterior of each kind of block, as arrays: solve, expect, mode, draw. Knows no model."""
