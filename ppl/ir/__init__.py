"""Frozen expression nodes with named axes. Knows no distribution and no data."""
