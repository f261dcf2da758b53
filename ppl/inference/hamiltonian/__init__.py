"""Hamiltonian Monte Carlo: one joint move of many continuous unknowns, on the gradient of the derived log joint.

- `scope` chooses the variables that move, and the discrete ones that are summed out meanwhile.
- `target` gives their log density in unconstrained coordinates (`constraining`) that have no funnels (`standardising`).
- `lowering` turns that into operations on vectors, which `tape` records and differentiates.
- `metric` whitens the coordinates, `nuts` moves one chain, and `adaptation` warms them all up.
"""
