"""The cache of compiled kernels may be damaged, full or made at another vector width, and answers stay right."""

import errno
import importlib.util
import os
import sys

import pytest

from ppl.numerics.kernels import compile as compiling

SOURCE = """
from ppl.numerics.kernels.compile import kernel, vector_width

WIDTH = vector_width()

@kernel
def widths(count):
    return count * WIDTH
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """The kernel as a new process would find it."""
    (tmp_path / "cached_kernel.py").write_text(SOURCE)
    monkeypatch.setattr(compiling.config, "CACHE_DIR", "")

    def imported(width=8):
        monkeypatch.setattr(compiling, "vector_width", lambda: width)
        spec = importlib.util.spec_from_file_location("cached_kernel", tmp_path / "cached_kernel.py")
        monkeypatch.setitem(sys.modules, "cached_kernel", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.widths

    return imported


def is_read_from_disk(kernel, width=8):
    assert kernel(3) == 3 * width
    return bool(kernel.stats.cache_hits)


def test_a_kernel_is_read_back_only_at_its_own_width(fresh):
    assert [is_read_from_disk(fresh(width), width) for width in (8, 16, 8, 16)] == [False, False, True, True]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:600] + bytes([b[600] ^ 1]) + b[601:]],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_file_is_compiled_and_written_again(fresh, tmp_path, damage):
    fresh()(3)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_read_from_disk(fresh()) for _ in range(2)] == [False, True]


def test_a_full_disk_only_costs_the_cache(fresh, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert fresh()(3) == 24
    assert not [*tmp_path.rglob("*.nbc"), *tmp_path.rglob("*.part")]
