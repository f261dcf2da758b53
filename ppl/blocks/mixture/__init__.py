"""A mixture q(s) q(x | s): an inner block that is solved once for each of the few values that s can take.

s is a selector, in `over_states`, or a number on a grid, in `over_grid`. The two differ in how the log joint is split
by s, and share the rest.
"""
