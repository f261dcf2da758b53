"""Reading a fit: posteriors, expressions, prediction and sequential updates."""
