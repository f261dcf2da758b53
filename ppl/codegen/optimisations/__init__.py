"""Each optimisation is a rule on terms and axes that computes the same numbers with less work."""
