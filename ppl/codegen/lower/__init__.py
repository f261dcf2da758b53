"""Lowering turns terms and expressions with named axes into NumPy operations."""
