"""The kinds of block, one folder each: its algebra in `block`, its arrays in `factor`, its printed `equations`."""
