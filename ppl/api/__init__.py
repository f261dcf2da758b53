"""Thin facades over the pipeline."""
