"""How every kernel is compiled, and kept on disk for the next process."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, codegen, config, serialize

from ppl.files import write_file

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, nogil: bool = True) -> Function:
    """Compile a loop, cached and free of the GIL. Sums may be reordered, but NaN and inf keep their meaning."""
    options = {"nogil": nogil, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    compiled = numba.njit(**options)(function)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
        compiled._cache = _Cache(function)
    return compiled


def vector_width() -> int:
    """How many float64 numbers fill two vector registers of the processor that Numba compiles for."""
    features = getattr(config, "CPU_FEATURES", None)
    return 16 if "+avx512f" in (codegen.get_host_cpu_features() if features is None else features) else 8


class _Cache(caching.FunctionCache):
    """Numba's cache of one function, in which any failure only means that the kernel is compiled again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._cache_file: Any = _CheckedFiles(Path(self.cache_path) / self._impl.filename_base, function)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # the disk is full, or the folder is gone
            super().save_overload(signature, compiled)  # type: ignore[no-untyped-call]


class _CheckedFiles:
    """A file for each signature and processor, with a checksum of its machine code and of all that it was made from.

    Numba's own files are numbered through an index, so a failed write or a race can leave one key with the code of
    another. They also ignore the vector width and the other modules that a kernel has built in.
    """

    def __init__(self, stem: Path, function: Callable[..., Any]) -> None:
        self._stem, self._function = stem, function

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            checksum, _, content = self._path(key).read_bytes().partition(b"\n")
            if checksum == self._checksum(key, content):
                return pickle.loads(content)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content = serialize.dumps(compiled)
        write_file(self._path(key), self._checksum(key, content) + b"\n" + content)

    def _path(self, key: Any) -> Path:
        return Path(f"{self._stem}.{hashlib.sha256(repr((key, vector_width())).encode()).hexdigest()[:16]}.nbc")

    def _checksum(self, key: Any, content: bytes) -> bytes:
        origin = repr((key, vector_width(), numba.__version__, self._sources)).encode()
        return hashlib.sha256(origin + content).hexdigest().encode()

    @cached_property
    def _sources(self) -> list[str]:
        """Digests of the kernel's module, and of each module of kernels that it takes a function from."""
        used = {getattr(value, "__module__", None) for value in self._function.__globals__.values()}
        names = {self._function.__module__, *(name for name in used if str(name).startswith(__package__))}
        files = (Path(inspect.getfile(sys.modules[str(name)])) for name in names)
        return sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
