"""Saving and loading fits. The format is described in docs/saving.md, and is a promise to every later release.

`archive` is the container, and `fits` the document in it: `models`, `datasets`, `stages` with their `blocks`, and
the `endings` of chains. These are written in `forms`, whose leaves lie in an `array_store`. `migrations` brings older
documents up to date. Nothing that was derived is stored, so loading derives it again and runs no code from the file.
"""

import os
from pathlib import Path

from ppl.errors import StorageError
from ppl.numerics.arrays import Array
from ppl.storage import archive
from ppl.storage.array_store import ArrayStore, Pickled, Record
from ppl.storage.fits import Contents, read_fit, write_fit
from ppl.storage.migrations import migrated

__all__ = ["Contents", "from_state", "read", "to_state", "write"]


def write(path: str | os.PathLike[str], contents: Contents, data: bool) -> None:
    if not isinstance(data, bool):
        raise StorageError(f"`data=` says whether to keep the training rows, so it is True or False, not {data!r}.")
    store = ArrayStore()
    document = write_fit(contents, store, data)
    try:
        read_fit(document, store)  # Better to fail now, while the fit exists, than when the file is all that is left.
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise StorageError(f"This fit would not load again, so it was not saved: {error}") from error
    archive.write(Path(path), document, store.arrays)


def read(path: str | os.PathLike[str]) -> Contents:
    with Path(path).open("rb") as file:
        try:
            document, arrays = archive.read(file, os.fstat(file.fileno()).st_size)
            return read_fit(migrated(document), ArrayStore(arrays))
        except StorageError as error:
            raise StorageError(f"Cannot load {os.fspath(path)!r}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # Damage can surface as any error of zip, JSON, NumPy or the analyser.
            raise StorageError(
                f"Cannot load {os.fspath(path)!r}: it is cut short, damaged or edited ({type(error).__name__}: "
                f"{str(error)[:200]}). Copy it again from where it came from, or save the fit again."
            ) from error


def to_state(contents: Contents) -> tuple[Record, list[Array]]:
    """The state for pickle: the same document, which holds no generated code and no cache."""
    store = Pickled()
    return write_fit(contents, store, data=True), store.arrays


def from_state(document: Record, arrays: list[Array]) -> Contents:
    return read_fit(document, Pickled(arrays))
