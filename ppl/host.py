"""How much memory and how many cores this process may use: the machine's, or less where a container limits them."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# Linux lists a process's control groups in the first, and keeps their limits under the second.
MEMBERSHIP, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_bytes() -> float:
    """The most memory that this process can have. It is infinite on Windows, which refuses a large array by itself."""
    if os.name != "posix":
        return math.inf
    import resource

    own = (resource.getrlimit(limit)[0] for limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(machine, _container_memory(), *(limit for limit in own if limit > 0))


def cores() -> int:
    """The number of threads that can run at once. A share of a core counts as a whole one."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _container_cores()))


@cache
def _container_memory() -> float:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=math.inf)


@cache
def _container_cores() -> float:
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in limits), default=math.inf)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's control group and for each group around it that sets a limit.

    Version 1 of control groups has a tree for each controller. Version 2 has one tree, whose controller is "".
    """
    group = _group(controller)
    for each in (group, *group.parents):
        folder = CONTROL_GROUPS / controller / each
        with suppress(OSError, ValueError):  # the group is hidden from the container, or its limit is "max"
            numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _group(controller: str) -> PurePosixPath:
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(path.lstrip("/"))
    return PurePosixPath()
