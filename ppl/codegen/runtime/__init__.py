"""The runtime is what generated code runs on: the data by name, cut into tiles."""
