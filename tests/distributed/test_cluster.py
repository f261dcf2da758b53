"""On worker processes."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import distributed_cases as cases
from helpers.distributed_cases import assert_same_course, swept

import ppl
from ppl.distributed.per_partition import NUMBER, Partitions
from ppl.distributed.scheduler import Scheduler
from ppl.examples import gmm, lda, mf, nmf, regression
from ppl.ir.statistics import DeviationOf
from ppl.thresholds import thresholds


class Counting(Client):
    """Counts the bytes that reach the driver."""

    received = 0

    def gather(self, *arguments, **keywords):
        result = super().gather(*arguments, **keywords)
        self.received += len(pickle.dumps(result))
        return result


def check_models(folder):
    """Each has uneven partitions, some of them empty."""
    cases.table(cases.ratings()).to_parquet(folder / "ratings", write_index=False)
    for model, data, lazy, options in [
        (gmm.model(4), {"x": cases.clusters()}, None, {"method": "em"}),
        (mf.model(2), cases.ratings(), dd.read_parquet(folder / "ratings"), {}),
        (regression.model(), regression.data(), None, {}),
    ]:
        ours = swept(model, cases.cut(data) if lazy is None else lazy, 3, **options)
        assert_same_course(ours, swept(model, data, 3, **options))


def check_keys_that_move_between_workers():
    """The first partition's result is so small that it moves to the others', and the total takes its keys."""
    where = Partitions(Scheduler.current(), range(4))
    for _ in range(3):
        sums = where.each(lambda n: ({DeviationOf("x"): 1.0}, np.zeros(10**5 * (n > 0))), NUMBER)
        assert list(map(type, sums.kept(1)[0])) == [DeviationOf]


def check_sorted_rows_that_do_not_fit():
    """Each partition is one cluster, the start sees a tenth of them, and each pass reads them again."""
    model, x = gmm.model(4), cases.clusters(2000)
    with thresholds.forced(least_sampled_numbers=400, resident_share_of_workers=0):
        fit = model.fit({"x": da.from_array(x, (500, 2))})
    assert fit.elbo == pytest.approx(model.fit({"x": x}).elbo, rel=1e-6)


def check_a_fit_that_is_resumed(folder):
    """The rows' factors, and what the accelerators remember of them, come back from the file."""
    model, counts = nmf.model(2), cases.counts()
    lazy, seen = {"x": cases.array(counts, (20, 0, 40))}, []
    swept(model, lazy, 4, checkpoint=folder / "state")
    fit = swept(model, lazy, 6, checkpoint=folder / "state", callback=seen.append)
    assert [progress.sweep for progress in seen] == [5, 6]
    assert_same_course(fit, swept(model, {"x": counts}, 6))


def check_traffic_and_results(client):
    model, traffic = gmm.model(4), []
    for rows in (400, 4000):
        x, marks = cases.clusters(rows), []
        lazy = {"x": da.from_array(x, (rows // 4, 2))}
        fit = swept(model, lazy, 2, callback=lambda _, marks=marks: marks.append(client.received))
        traffic.append(marks[1] - marks[0])
    assert 0 < traffic[0] == traffic[1] < 4000
    theirs = swept(model, {"x": x}, 2)
    np.testing.assert_allclose(fit["z"].mean.compute(), theirs["z"].mean, atol=1e-8)
    np.testing.assert_allclose(fit.log_predictive(lazy).compute(), theirs.log_predictive({"x": x}), rtol=1e-8)


def check_stochastic_steps():
    model, data = gmm.model(4), {"x": da.from_array(cases.clusters(), (300, 2))}
    fit = swept(model, data, 1, method="svi")
    with dask.config.set(scheduler="synchronous"):
        assert_same_course(fit, swept(model, data, 1, method="svi"))


def check_a_lost_worker(client):
    """Documents' topics are kept on the workers from sweep to sweep, so they are lost with it."""
    model, counts, killed = lda.model(3), cases.counts(), []

    def kill(progress):
        if progress.sweep == 2:
            held = client.has_what()
            address = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[address])[address])
            os.kill(killed[0], signal.SIGKILL)

    start = swept(model, {"w": counts}, 1)
    ours = swept(model, {"w": cases.array(counts)}, init=start, callback=kill)
    theirs = swept(model, {"w": counts}, init=start)
    assert killed[0] not in client.run(os.getpid).values()
    assert_same_course(ours, theirs)
    np.testing.assert_allclose(ours["theta"].mean.compute(), theirs["theta"].mean, atol=1e-9)
    return ours


def test_on_a_cluster(tmp_path):
    """As one test, so that the cluster starts once however the tests are shared out."""
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": "2GB",
    }
    with LocalCluster(processes=True, **options) as cluster, Counting(cluster) as client:
        check_models(tmp_path)
        check_keys_that_move_between_workers()
        check_sorted_rows_that_do_not_fit()
        check_a_fit_that_is_resumed(tmp_path)
        check_traffic_and_results(client)
        check_stochastic_steps()
        fit = check_a_lost_worker(client)
    assert fit["beta"].mean.shape == (3, 40)
    with pytest.raises(ppl.DataError, match="client that has been closed"):
        fit["theta"]
