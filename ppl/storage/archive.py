"""The container: an uncompressed zip of one JSON document and numbered arrays. It takes no more memory than disk."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ppl.errors import StorageError
from ppl.files import writing
from ppl.numerics.arrays import Array

FORMAT, VERSION = "ppl fit", 2
DOCUMENT, CHECKSUM = "fit.json", "checksum"


def write(path: Path, document: dict[str, Any], arrays: Sequence[Array]) -> None:
    with writing(path) as file:
        _pack(file, {"format": FORMAT, "version": VERSION, **document}, arrays)


def _pack(file: IO[bytes], document: dict[str, Any], arrays: Sequence[Array]) -> None:
    """A bare `ZipInfo` has a fixed date, so the same fit gives the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, separators=(",", ":"), allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(CHECKSUM), _checksum(archive.infolist()))


def _checksum(members: Sequence[zipfile.ZipInfo]) -> bytes:
    """Zip checks each member as it is read. This ties them together, so that none can be edited or swapped."""
    lines = sorted(f"{each.filename} {each.file_size} {each.CRC}\n" for each in members if each.filename != CHECKSUM)
    return hashlib.sha256("".join(lines).encode()).hexdigest().encode()


def read(file: IO[bytes], size: int) -> tuple[dict[str, Any], list[Array]]:
    if file.read(2) != b"PK":
        raise StorageError("it is not a saved fit. Those are written by fit.save(path).")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if DOCUMENT not in archive.namelist():
            raise StorageError(f"it is a zip file with no {DOCUMENT!r}, so it is not a saved fit.")
        if any(each.compress_type for each in members) or sum(each.compress_size for each in members) > size:
            raise ValueError("its members are compressed or overlap")
        document = json.loads(archive.read(DOCUMENT))
        if document["format"] != FORMAT:
            raise StorageError("it is not a saved fit. Those are written by fit.save(path).")
        if document["version"] not in range(1, VERSION + 1):
            raise StorageError(
                f"it has format version {document['version']!r}, and this release reads up to {VERSION}. Upgrade ppl."
            )
        if archive.read(CHECKSUM) != _checksum(members):
            raise ValueError("its checksum does not match")
        return document, [_array(archive.read(f"{number}.npy")) for number in range(len(members) - 2)]


def _array(content: bytes) -> Array:
    """NumPy would set aside whatever memory the header asks for, so the header is checked first."""
    stream = io.BytesIO(content)
    version = np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if (
        version != (1, 0)
        or dtype.kind not in "biufMm"
        or math.prod(shape) * dtype.itemsize != len(content) - stream.tell()
    ):
        raise ValueError("an array is not what its header says")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
