"""Array routines that generated code and the posteriors share. Knows no model and no symbols."""
