"""Gaussians whose precision is too ill-conditioned for floating point, with its worst directions held apart."""
