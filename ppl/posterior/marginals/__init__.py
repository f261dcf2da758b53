"""The marginal of a variable or an expression, as a user reads it."""
