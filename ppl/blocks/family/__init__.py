"""One variable whose complete conditional is in a declared exponential family."""
