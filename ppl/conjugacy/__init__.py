"""The derivation of a model's coordinate updates and its ELBO. Everything here is symbolic, and sees no array.

The main path reads in this order:

1. `log_joint`: log p(x, z) as a sum of `terms`.
2. `markov_blanket`: the terms that mention a block of unknowns z_j.
3. `complete_conditional`: p(z_j | rest), which is proportional to exp{η(rest) · t(z_j)}.
4. `expectation`: E_q of a term, which is a product over the blocks of q.
5. `natural_parameters`: the coordinate update, λ_j = E_q[η(rest)].
6. `elbo`: E_q[log p(x, z)] + H[q].

`analysis` runs them in turn, for the blocks that `partition` chooses. The `passes` respell a term on its way, so that
the plain rules also serve data far from zero, blocks that are coupled to themselves, and local bounds.
"""
