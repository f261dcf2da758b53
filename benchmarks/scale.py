"""A mixture on Parquet that outgrows memory, with no client and on a cluster of two workers on this machine.

It writes 1.6 GB to the temporary folder. Each fit has a new process, so that the peak of its memory is its own.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from distributed.comm import tcp

import ppl
from benchmarks import gallery, inputs
from benchmarks.report import Row, agrees, measured, within
from benchmarks.timing import followed_by
from ppl.examples import gmm, lda
from ppl.inference.problem import Problem

FILE_ROWS, FILES, COMPARED_FILES, COMPONENTS = 1_000_000, 100, 20, 10
TOKENS, CORPUS_PARTITIONS, TOPICS, WORDS = 500_000, 16, 50, 10_000
SWEEPS, MB = 5, 1e6
# A worker's memory. With the first it reads the files again in each pass, and with the second it keeps them.
SMALL, LARGE = "750MB", "4GB"
# The imagined cluster of the estimate.
MACHINES, CORES, LINK_BYTES_A_SECOND = (10, 100), 8, 1.25e9

Job = Callable[[], tuple[ppl.Model, Any]]


@dataclass(frozen=True)
class Costs:
    """Medians over the sweeps, where one that rejects a trial counts as two."""

    partitions: int
    setup: float
    """Seconds before the first sweep."""
    seconds: float
    driver_cpu: float
    """Its process holds Dask's scheduler too."""
    workers_cpu: float
    received: float
    """Bytes that reach the driver's process over its sockets."""
    peak: float
    """Bytes, added over all processes."""
    shared: int
    """Bytes of the shared factors."""
    bound: float


def write_files(folder: Path) -> list[str]:
    """Each has the same rows, with noise of its own."""
    x, rng = inputs.clusters(FILE_ROWS, 2, COMPONENTS)[0], np.random.default_rng(0)
    paths = [str(folder / f"{number:03}.parquet") for number in range(FILES)]
    for path in paths:
        table = pd.DataFrame(rng.normal(x, 0.01), columns=["east", "north"])
        table.to_parquet(path, use_dictionary=False)
    return paths


def mixture(paths: list[str], in_memory: bool = False) -> tuple[ppl.Model, Any]:
    table = dd.read_parquet(paths)
    return gmm.model(COMPONENTS), {"x": table.compute() if in_memory else table}


def topics() -> tuple[ppl.Model, Any]:
    counts = gallery.counts(np.random.default_rng(0), TOKENS, 100, WORDS, TOPICS)
    return lda.model(TOPICS), {"w": da.concatenate([da.from_array(counts, -1, asarray=False)] * CORPUS_PARTITIONS)}


def peak_bytes() -> int:
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def measure(job: Job, memory_limit: str | None) -> Costs:
    """On two workers with this limit, or with none on two threads."""
    received, marks, decode, sweep = 0, [], tcp.from_frames, Problem.sweep

    def counted(frames: Any, *arguments: Any, **keywords: Any) -> Any:
        nonlocal received
        received += sum(memoryview(frame).nbytes for frame in frames)
        return decode(frames, *arguments, **keywords)

    with ExitStack() as stack:
        client, passes = None, []
        stack.enter_context(mock.patch.object(Problem, "sweep", followed_by(sweep, lambda: passes.append(1))))
        if memory_limit:
            where = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory_limit}
            client = stack.enter_context(
                Client(stack.enter_context(LocalCluster(n_workers=2, threads_per_worker=1, **where)))
            )
            stack.enter_context(mock.patch.object(tcp, "from_frames", counted))

        def over_workers(function: Callable[[], float]) -> float:
            return sum(client.run(function).values()) if client else 0

        def on_driver() -> tuple[float, ...]:
            return time.perf_counter(), time.process_time(), received, len(passes)

        def mark(progress: object = None) -> None:
            """Asking the workers is no part of a sweep, so the driver's clocks are read before and after."""
            before, workers_cpu = on_driver(), over_workers(time.process_time)
            marks.append(((workers_cpu, *before), (workers_cpu, *on_driver())))

        model, data = job()
        mark()
        fit = model.fit(data, max_sweeps=SWEEPS, tol=0, threads=2, progress=False, callback=mark)
        opening, *sweeps = (np.subtract(end, start) for (_, start), (end, _) in pairwise(marks))
        workers_cpu, seconds, driver_cpu, arrived = np.median([each[:-1] / each[-1] for each in sweeps], axis=0)
        return Costs(
            getattr(next(iter(data.values())), "npartitions", 1),
            opening[1] - seconds,
            seconds,
            driver_cpu,
            workers_cpu,
            arrived,
            peak_bytes() + over_workers(peak_bytes),
            sum(array.nbytes for factor in fit.factors.values() for array in factor.arrays.values()),
            fit.elbo,
        )


def apart(job: Job, memory_limit: str | None = None) -> Costs:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, job, memory_limit).result()


def described(costs: Costs) -> str:
    return f"{costs.setup:.1f} s before the first sweep, {costs.seconds:.2f} s a sweep"


def estimate(work: str, costs: Costs) -> Iterator[Row]:
    """A sweep is as slow as the slowest of the workers, the driver's one core, and a machine's link.

    The link carries one set of sums for each partition at most, and they are about as large as the shared factors.
    """
    working, driving = costs.workers_cpu / costs.partitions, costs.driver_cpu / costs.partitions
    sending = CORES * costs.shared / LINK_BYTES_A_SECOND
    quality = f"driver {1e3 * driving:.2f} ms, shared factors {costs.shared / 1e3:,.1f} kB"
    yield measured(f"Worker's CPU for a partition, {work}", 1e3 * working, "ms", quality)
    most = working / driving
    speedups = (f"{min(m * CORES * min(1, working / sending), most):.0f}x on {m}" for m in MACHINES)
    larger = (f"{max(1, m * CORES / most, sending / working):.1f}x for {m}" for m in MACHINES)
    quality = f"against one core, {', '.join(speedups)} machines; partitions must grow {', '.join(larger)}"
    yield measured("  estimate: the driver saturates at", most, "cores", quality)


def rows(folder: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_files(Path(scratch))
        tenth, compared = paths[: FILES // 10], paths[:COMPARED_FILES]
        most, few, some = (f"{len(each) * FILE_ROWS / 1e6:g}M rows" for each in (paths, tenth, compared))
        alone = apart(partial(mixture, paths))
        yield within(f"Memory, {most}, no client", round(alone.peak / MB), 1500, unit="MB", quality=described(alone))
        large, small = (apart(partial(mixture, each), SMALL) for each in (paths, tenth))
        work = f"Memory, {most}, driver and two workers"
        yield within(work, round(large.peak / MB), 1500, unit="MB", quality=described(large))
        yield agrees(f"Bound, {most}, two workers against no client", large.bound, alone.bound, 1e-9, relative=True)
        yield within(f"Sweep, two workers, {most} against {few}", large.seconds, small.seconds, unit="s", slack=10)
        each = (costs.received / costs.partitions for costs in (large, small))
        yield within(f"To the driver a partition, {most} against {few}", *map(round, each), unit="B")
        workers, threads = apart(partial(mixture, compared), LARGE), apart(partial(mixture, compared, True))
        work = f"Sweep, {some}, two workers against two threads"
        yield within(work, workers.seconds, threads.seconds, unit="s", slack=0.3, quality=described(workers))
    yield from estimate("mixture from Parquet", large)
    yield from estimate("mixture kept in memory", workers)
    yield from estimate(f"LDA, {TOKENS:,} tokens", apart(topics, LARGE))
