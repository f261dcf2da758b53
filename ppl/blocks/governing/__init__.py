"""A few numbers that break conjugacy, and have a posterior only through refinement."""
