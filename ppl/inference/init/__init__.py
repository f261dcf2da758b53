"""Where a fit starts, and how it looks for a higher maximum of the ELBO than the first that it reaches.

Read in this order: `components` (what is symmetric), `strategies` (the ways to start), `forming` (the first sweeps),
`search` (the race, and then the `moves`), and `starter`, which puts them together.
"""

from ppl.inference.init.starter import Starter

__all__ = ["Starter"]
