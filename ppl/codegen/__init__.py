"""Code generation turns the derived updates into readable Python source, in five stages.

1. `plan` decides which blocks are updated when, and in which pass over the data.
2. `lower` turns each term into array operations.
3. `optimisations` are the rules, on terms and axes, that make a term cheaper than its plain reading.
4. `emit` arranges those operations into functions, and prints them.
5. `runtime` is what the generated code runs on: the data by name, cut into tiles.
"""
