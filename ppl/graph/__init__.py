"""Plates, variables and the language that declares them. Knows no data and no inference."""
