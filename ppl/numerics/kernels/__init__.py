"""A few Numba array routines, named for their algebra. Import one where it is needed: Numba is slow to load."""
