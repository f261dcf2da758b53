"""Data in Dask partitions. Nothing here is imported until such data is given.

`scattered` is all that builds tasks. `posing` makes a `problem.Partitioned` from the user's collections. That sweeps in
`rounds`: each partition runs the generated code as an `errand`, and the driver solves the shared blocks from the sums.
"""
