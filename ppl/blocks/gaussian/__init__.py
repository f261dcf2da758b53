"""Real variables in which the log joint is quadratic, so that q is a joint Gaussian."""
