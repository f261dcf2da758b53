"""Markov chains over the unknowns, for whatever needs draws: a sampler, tempering or a refinement."""
