"""Data in Dask partitions. Nothing here is imported until such data is given.

`scattered` runs functions in each partition. With it, `posing` makes a `problem.Partitioned` of the user's collections.
That sweeps in `rounds`: each partition runs the generated code as an `errand`, and the driver solves from the sums.
"""
