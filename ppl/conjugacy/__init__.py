"""From a model to its log joint, its blocks, their updates and the bound. Symbolic: sees no array values."""
