import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from helpers import distributed_cases as cases

import ppl
from ppl.examples import clinics, gmm, lda, mf, nmf, robust
from ppl.inference import journal
from ppl.storage import checkpoint

GMM, X = gmm.model(4), {"x": cases.clusters(300)}
CASES = {
    "extrapolated": lambda: (mf.model(2), cases.ratings(300), {}),
    "fresh local blocks": lambda: (lda.model(3), {"w": cases.counts()}, {}),
    "damped": lambda: (clinics.model(), clinics.data(), {}),
    "restarts": lambda: (nmf.model(2), {"x": cases.counts()}, {"restarts": 3, "max_sweeps": 3}),
    "stochastic": lambda: (GMM, X, {"method": "svi", "batch_size": 100}),
    "partitions": lambda: (nmf.model(2), {"x": cases.array(cases.counts(), (20, 0, 40))}, {}),
    "stochastic partitions": lambda: (
        GMM,
        {"x": da.from_array(X["x"], (150, 2))},
        {"method": "svi", "batch_size": 150},
    ),
}


class Killed(Exception):
    pass


def killing(after):
    calls = iter(range(after - 1))

    def callback(progress):
        if next(calls, None) is None:
            raise Killed

    return callback


@pytest.mark.parametrize("name", CASES)
def test_a_killed_fit_goes_on_with_the_very_same_steps(name, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "WORK_PER_SAVE", 0)
    model, data, options = CASES[name]()
    options = {"max_sweeps": 9, "tol": 0, "threads": 1, **options}
    whole, sweeps = model.fit(data, **options), []
    for after in (2, 5):
        with pytest.raises(Killed):
            model.fit(data, checkpoint=tmp_path / "state", callback=killing(after), **options)
    fit = model.fit(data, checkpoint=tmp_path / "state", callback=sweeps.append, **options)
    assert len(sweeps) <= 4
    np.testing.assert_allclose(fit.history, whole.history, rtol=1e-12)
    for variable in model.graph.of_kind("latent"):
        np.testing.assert_allclose(
            np.asarray(fit[variable.name].mean), np.asarray(whole[variable.name].mean), atol=1e-9
        )


PROGRAM = """
import os, signal, sys
from ppl.examples import robust
kill = lambda progress: progress.sweep == 3 and os.kill(os.getpid(), signal.SIGKILL)
robust.model().fit(robust.data(), checkpoint=sys.argv[1], callback=kill)
"""


def test_another_process_goes_on_from_one_that_was_killed(tmp_path):
    assert subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "state"]).returncode == -signal.SIGKILL
    seen = []
    fit = robust.model().fit(robust.data(), checkpoint=tmp_path / "state", callback=seen.append)
    assert seen[0].sweep > 1
    np.testing.assert_allclose(fit.history, robust.model().fit(robust.data()).history, rtol=1e-12)


def test_a_finished_fit_is_given_again_or_taken_further(tmp_path):
    first = GMM.fit(X, max_sweeps=2, tol=0, checkpoint=tmp_path / "state")
    content = (tmp_path / "state").read_bytes()
    np.testing.assert_array_equal(
        GMM.fit(X, max_sweeps=2, tol=0, checkpoint=tmp_path / "state")["z"].mean, first["z"].mean
    )
    assert (tmp_path / "state").read_bytes() == content
    np.testing.assert_allclose(GMM.fit(X, checkpoint=tmp_path / "state").history, GMM.fit(X).history, rtol=1e-12)


def nudged():
    x = X["x"].copy()
    x[150, 1] += 1e-9
    return {"x": x}


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (gmm.model(4, concentration=0.02), X, {}, "another model"),
        (GMM, nudged(), {}, "other data"),
        (GMM, X, {"weights": {"n": np.full(300, 2)}}, "other data"),
        (GMM, {"x": da.from_array(X["x"], (100, 2))}, {}, "other partitions"),
        (GMM, X, {"method": "em"}, "another method"),
        (GMM, X, {"seed": 1}, "another `seed=`"),
        (GMM, X, {"init": {"mu": cases.CENTRES}}, "`init=`"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_left_alone(tmp_path, model, data, options, message):
    GMM.fit(X, max_sweeps=1, tol=0, checkpoint=tmp_path / "state")
    content = (tmp_path / "state").read_bytes()
    with pytest.raises(ppl.StorageError, match=message):
        model.fit(data, checkpoint=tmp_path / "state", **options)
    assert (tmp_path / "state").read_bytes() == content


def test_any_other_file_is_refused_and_left_alone(tmp_path, monkeypatch):
    path = tmp_path / "state"
    GMM.fit(X, max_sweeps=1, tol=0, checkpoint=path).save(tmp_path / "fit")
    whole = path.read_bytes()
    for content in (b"", b"my notes", whole[: len(whole) // 2], (tmp_path / "fit").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ppl.StorageError, match="no checkpoint, or it is damaged"):
            GMM.fit(X, checkpoint=path)
        assert path.read_bytes() == content
    path.write_bytes(whole)
    monkeypatch.setattr(checkpoint, "VERSION", checkpoint.VERSION + 1)
    with pytest.raises(ppl.StorageError, match="another release"):
        GMM.fit(X, checkpoint=path)


def test_bad_options(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "state", True):
        with pytest.raises(ppl.StorageError, match="takes the path of a file"):
            GMM.fit(X, checkpoint=path)
    with pytest.raises(ppl.ModelError, match="`checkpoint=` goes with"):
        GMM.fit(X, method="gibbs", checkpoint=tmp_path / "state")
