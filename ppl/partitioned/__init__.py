"""Data in Dask partitions. Nothing here is imported until such data is given."""
