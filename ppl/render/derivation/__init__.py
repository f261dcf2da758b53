"""The derivation as a document: plain data, whose equations can be evaluated, and thin writers."""
