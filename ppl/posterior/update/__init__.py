"""Sequential Bayes: a fit that has seen further rows."""
