"""Inference with Dirichlet tables integrated out."""
