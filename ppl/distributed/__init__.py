"""Fits of data in Dask partitions. Nothing here is imported until such data is given.

A natural parameter is a sum over rows, so a sweep is a map over the partitions and a sum. `per_partition` runs
functions in each partition. `building` uses it to make a `PartitionedProblem` of the user's collections. That problem
sweeps in `rounds`: each partition runs the generated code as a `task`, and the driver updates the shared factors from
the sums.
"""
