"""A sampler's draws as JSON and arrays."""

from collections.abc import Collection

import numpy as np

from ppl.factors.sample import Sample
from ppl.results.storage.shelf import Record, Shelf, names, typed


def write_sample(sample: Sample, hidden: Collection[str], shelf: Shelf) -> Record:
    """The `hidden` variables keep their shapes, on which the batches of the others' draws depend, and hold zeros."""
    keys = {f"{key} {name}" for name in hidden for key in ("draws", "mean", "var", "trace")}
    arrays = {key: np.broadcast_to(0.0, array.shape) if key in keys else array for key, array in sample.arrays.items()}
    return {
        "variables": list(sample.variables),
        "binary": sorted(sample.binary),
        "thinned": sorted(sample.thinned),
        "stride": int(sample.stride),
        "relabelled": dict(sample.relabelled),
        "arrays": shelf.put_all(arrays),
    }


def read_sample(record: Record, shelf: Shelf) -> Sample:
    return Sample(
        copies=(),
        shape=(),
        arrays={key: shelf.get(array) for key, array in record["arrays"].items()},
        variables=names(record["variables"]),
        binary=frozenset(names(record["binary"])),
        thinned=frozenset(names(record["thinned"])),
        stride=typed(record["stride"], int),
        relabelled={plate: typed(count, int) for plate, count in record["relabelled"].items()},
    )
