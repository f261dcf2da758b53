"""Passes around the textbook rules. Each respells a term, and leaves the rules themselves as they are.

- `gaps` adds the terms that missing values need.
- `centring` writes Gaussians as deviations from their means, so that data far from zero loses no digits.
- `self_coupling` tells apart the members of one block that meet in a term, such as z[i] and z[j].
- `local_bounds` puts a conjugate surrogate in place of what is not conjugate.
- `spelling` lets each kind of block write a term in its own statistics.
"""
