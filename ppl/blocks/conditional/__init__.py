"""A selector jointly with a block that it gates: q(z) q(x | z)."""
