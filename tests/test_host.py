"""Limits of memory and cores, read from control groups that the tests lay out in a folder."""

import os

import pytest

import ppl
from ppl import host

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs control groups")


@pytest.fixture
def container(tmp_path, monkeypatch):
    def forget():
        host._container_memory.cache_clear()
        host._container_cores.cache_clear()

    def lay_out(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")
        forget()

    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    yield lay_out
    forget()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "5000000", "cpu.max": "250000 100000"}),
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": "5000000", "pod/job/cpu.max": "3 1"}),
        (
            "4:memory:/docker/hidden\n2:cpu,cpuacct:/job",
            {
                "memory/memory.limit_in_bytes": "5000000",
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "limit on a parent", "version 1"],
)
def test_the_limits_are_the_container_s(container, membership, files):
    container(membership, files)
    assert (host.memory_bytes(), host.cores()) == (5_000_000, 3)


def test_without_limits_they_are_the_machine_s(container):
    container("0::/", {"memory.max": "max", "cpu.max": "max 100000"})
    assert 10**8 < host.memory_bytes() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert host.cores() == 64


def test_a_result_that_the_container_cannot_hold_is_refused(container):
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("mu", 0.0, sd=1.0), sd=1.0, observed=True)
    fit = model.fit({"y": 1.0})
    container("0::/", {"memory.max": "100000000"})
    with pytest.raises(ppl.ModelError, match=r"has 0\.1 GB"):
        fit.sample(50_000_000)
