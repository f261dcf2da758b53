"""Refinement of q as q(g) q(rest | g). `refinement` is the place to start reading."""
