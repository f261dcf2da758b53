"""The equations of a derivation as code: a NumPy module, and SymPy equations."""
