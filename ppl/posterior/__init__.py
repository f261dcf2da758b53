"""Reading a fit: the joint posterior, its marginals, predictions, updates and reports."""
