"""A loaded fit answers as the saved one did."""

import copy
import datetime as dt
import decimal
import enum
import fractions
import json
import pickle
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from helpers.saved_cases import CASES, POINTS, made, posteriors
from scipy import stats

import ppl
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.conjugacy import partition

FILES = sorted(Path(__file__).parent.glob("version*/*.ppl"))
pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


@pytest.fixture
def again(tmp_path):
    def save_and_load(fit, **options):
        fit.save(tmp_path / "fit.ppl", **options)
        return ppl.load(tmp_path / "fit.ppl")

    return save_and_load


def assert_close(got, expected):
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        for key in expected:
            assert_close(got[key], expected[key])
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-11)
    else:
        np.testing.assert_array_equal(got, expected)


def answers(fit, new):
    """A call that the fit refuses must be refused in the same words."""
    calls = {
        "posteriors": lambda: posteriors(fit),
        "state": lambda: f"{fit!r} {fit.exact} {fit.converged} {fit.history} {fit.coords}",
        "summary": lambda: repr(fit.summary()),
        "derivation": lambda: str(fit.derivation),
        "draws": lambda: fit.sample(3, seed=1),
        "replicate": lambda: fit.predict("y").mean,
        "prediction": lambda: fit.predict("y", new).var,
        "score": lambda: fit.log_predictive(new),
        "infer": lambda: posteriors(fit.infer(new)),
        "update": lambda: posteriors(fit.update(new)),
    }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = call()
        except ppl.ModelError as error:
            found[name] = str(error)
    return found


@pytest.mark.parametrize("name", CASES)
def test_every_call_is_answered_as_before(name, again):
    fit, new = made(name)
    assert_close(answers(again(fit), new), answers(fit, new))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_version_open_whole(path):
    fit, record = ppl.load(path), json.loads(path.with_suffix(".json").read_text())
    assert fit.elbo == record["elbo"]
    assert_close(posteriors(fit), record["posteriors"])
    assert np.isfinite(fit.predict("y", record["new"]).mean).all()


def test_every_case_has_a_file():
    assert {path.stem for path in FILES} >= set(CASES)


def test_version_1_holds_the_textbook_answers():
    folder = Path(__file__).parent / "version1"
    coin = ppl.load(folder / "coin.ppl")
    assert coin["p"].interval() == pytest.approx(stats.beta(5, 4).interval(0.95))
    assert coin.update({"y": [0, 0]})["p"].mean == pytest.approx(5 / 11)
    # The values 1, 2, 3 and then 0.5, 4, and one more at 0 from the prior.
    updated = ppl.load(folder / "updated.ppl")
    assert updated["mu"].mean == pytest.approx(10.5 / 6)
    assert updated["tau"].params == pytest.approx({"shape": 3.5, "rate": 1 + (30.25 - 10.5**2 / 6) / 2})


def test_a_release_that_prefers_other_blocks_reads_the_saved_ones(tmp_path, monkeypatch):
    fit, new = made("groups")
    fit.save(tmp_path / "fit.ppl")
    expected = posteriors(fit), fit.predict("y", new).var
    monkeypatch.setattr(partition.Partitioner, "affordable", lambda *arguments: False)
    monkeypatch.setattr(GaussianBlock, "flops_each", lambda block, sizes: float(bool(block.eliminated)))
    loaded = ppl.load(tmp_path / "fit.ppl")
    assert any(getattr(block, "eliminated", None) for block in loaded.derivation.blocks)
    assert loaded.derivation.blocks == fit.derivation.blocks
    assert_close(posteriors(loaded), expected[0])
    assert_close(loaded.predict("y", new).var, expected[1])


def test_the_same_fit_gives_the_same_bytes(tmp_path):
    made("groups")[0].save(tmp_path / "a")
    ppl.load(tmp_path / "a").save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_original_model_still_speaks_to_a_loaded_fit(again):
    with ppl.Model() as model, ppl.Plate("g", ["a", "b"]):
        mu = ppl.Normal("mu", ppl.Data("centre", [1.0, 2.0]), sd=ppl.Data("sd", 1.0))
        ppl.Normal("y", mu, sd=1.0, observed=True)
    loaded = again(model.fit({"y": [3.0, 8.0]}))
    assert loaded[mu["b"] - mu["a"]].mean == pytest.approx(3.0)
    assert model.fit({"y": [3.0, 8.0]}, init=loaded).elbo == pytest.approx(loaded.elbo)


def test_a_covariance_that_all_members_share_is_stored_once(again, tmp_path):
    with ppl.Model() as model:
        d = ppl.Plate("d", 30)
        with ppl.Plate("n"):
            mu = ppl.MvNormal("mu", 0.0, precision=np.eye(30) + 0.1, over=d)
            ppl.MvNormal("y", mu, precision=1.0, observed=True)
    fit = model.fit({"y": np.random.default_rng(0).normal(size=(200, 30))})
    assert_close(again(fit)["mu"].cov[7], np.linalg.inv(2 * np.eye(30) + 0.1))
    assert (tmp_path / "fit.ppl").stat().st_size < 200 * 30 * 30 * 8 / 10


class Colour(enum.Enum):
    RED, BLUE = 1, 2


LABELS = [
    ['x"y', "a\nb", "平均", "$_%", "\ud800"],
    [7, -3, 2**70],
    [0.5, 1e-300],
    [True, False],
    [b"\x00", b"\xff"],
    [("a", 1), ("a", (2.5, None)), frozenset("ab")],
    [dt.date(2020, 1, 1), dt.date(2021, 5, 6)],
    [dt.datetime(2020, 1, day, tzinfo=ZoneInfo("Europe/Paris")) for day in (1, 2)],
    [dt.time(1, 2), dt.timedelta(3, 4, 5), "mixed"],
    [decimal.Decimal("1.10"), fractions.Fraction(1, 3), uuid.UUID(int=5)],
    list(np.array(["2020-01", "2020-02"], "datetime64[M]")),
    list(np.array([1, 2], "timedelta64[h]")),
    list(pd.date_range("2020", periods=2, tz="Asia/Tokyo")),
    list(pd.period_range("2020", periods=2, freq="Q")),
    list(pd.interval_range(0, 2)),
    list(pd.to_timedelta([1, 2], "ns")),
    list(Colour),
]


def labelled_fit(labels):
    with ppl.Model() as model, ppl.Plate("g", labels):
        ppl.Normal("y", ppl.Normal("mu", 0.0, sd=1.0), sd=1.0, observed=True)
    return model.fit({"y": np.arange(len(labels), dtype=float)})


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: type(labels[0]).__name__)
def test_labels_keep_their_values_and_types(labels, again):
    fit = labelled_fit(labels)
    loaded = again(fit)
    assert loaded.posterior.graph == fit.posterior.graph
    assert [(type(x), x) for x in loaded.coords["g"]] == [(type(x), x) for x in fit.coords["g"]]


def test_a_label_that_a_file_cannot_hold_is_named_and_still_pickles(tmp_path):
    fit = labelled_fit([Path("a"), Path("b")])
    with pytest.raises(ppl.StorageError, match=r"label \w+Path\('a'\)"):
        fit.save(tmp_path / "fit.ppl")
    assert not list(tmp_path.iterdir())
    assert list(pickle.loads(pickle.dumps(fit)).coords["g"]) == [Path("a"), Path("b")]


def test_later_columns_are_aligned_by_the_names_that_the_data_had(again):
    with ppl.Model() as model:
        d = ppl.Plate("d", 2)
        w = ppl.MvNormal("w", 0.0, precision=1.0, over=d)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    loaded = again(model.fit({"x": pd.DataFrame(np.eye(2), columns=["a", "b"]), "y": [2.0, 6.0]}), data=False)
    assert loaded.predict("y", {"x": pd.DataFrame({"b": [1.0], "a": [0.0]})}).mean == pytest.approx([3.0])


@pytest.mark.parametrize("name", CASES)
def test_without_data_it_predicts_as_before(name, again):
    fit, new = made(name)
    lean = again(again(fit, data=False))
    assert_close(lean.predict("y", new).mean, fit.predict("y", new).mean)
    assert lean.summary().title == fit.summary().title
    with pytest.raises(ppl.DataError, match="saved with `data=False`"):
        _ = lean["y"].mean


@pytest.mark.parametrize("name", ["mixture", "topics", "hidden_states", "gated", "gibbs", "collapsed", "inferred"])
def test_without_data_the_assignments_say_why_they_are_gone(name, again):
    lean = again(made(name)[0], data=False)
    with pytest.raises(ppl.DataError, match=r"needs the posterior of .*'z'.*`data=False`"):
        _ = lean["z"].mean
    assert "z" in lean.summary().omitted


@pytest.mark.parametrize("method", [{}, {"method": "em"}, {"method": "gibbs", "draws": 5, "warmup": 1, "chains": 1}])
def test_without_data_no_row_is_in_the_file(method, tmp_path):
    with ppl.Model() as model:
        k = ppl.Plate("k", ["no", "yes"])
        pi, sd = ppl.Dirichlet("pi", 2.0, over=k), ppl.Data("sd", 2.0)
        with k:
            w = ppl.Normal("w", 0.0, sd=10.0)
        with ppl.Plate("n"):
            ill = ppl.Categorical("ill", pi, observed=True)
            ppl.Normal("y", w[ill] * ppl.Data("x"), sd=sd, observed=True)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(37, 2)), columns=["x", "y"], index=[f"patient {i}" for i in range(37)])
    fit = model.fit(table.assign(ill=[None, *rng.choice(["no", "yes"], 36)]), **method)
    fit.save(tmp_path / "fit.ppl", data=False)
    assert b"patient" not in (tmp_path / "fit.ppl").read_bytes()
    arrays = arrays_in(tmp_path / "fit.ppl")
    assert arrays and not any(37 in array.shape for array in arrays)
    assert_close(ppl.load(tmp_path / "fit.ppl")["w"].mean, fit["w"].mean)


@pytest.mark.parametrize(("name", "chain"), [("level", "x"), ("hidden_states", "z")])
def test_without_data_a_chain_forecasts_from_its_last_state(name, chain, again):
    fit, _ = made(name)
    lean = again(again(again(fit, data=False)), data=False)
    assert_close(lean.predict("y", ahead=2).var, fit.predict("y", ahead=2).var)
    with pytest.raises(ppl.DataError, match=f"the posterior of '{chain}'"):
        _ = lean[chain].mean


def shops(sd):
    with ppl.Model() as model:
        b, sd = ppl.Normal("b", 0.0, sd=3.0), sd()
        with ppl.Plate("shop") as shop:
            base = ppl.Normal("base", ppl.Data("size"), sd=2.0)
            with ppl.Plate("day", within=shop):
                walk = ppl.Chain("walk", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=sd))
                ppl.Normal("y", base + walk + b * ppl.Data("x"), sd=0.5, observed=True)
    return model


def arrays_in(path):
    with zipfile.ZipFile(path) as archive:
        return [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]


@pytest.mark.parametrize(
    ("sd", "options", "within"),
    [
        (lambda: 1.0, {}, 1e-9),
        (lambda: 1.0, {"method": "gibbs", "draws": 50, "warmup": 5}, 0.15),
        (lambda: ppl.HalfNormal("sd", scale=1.0), {}, 0.06),
    ],
    ids=["exact", "gibbs", "uncertain steps"],
)
def test_without_data_sequences_keep_only_their_ends(sd, options, within, tmp_path):
    rng, lengths = np.random.default_rng(0), [20, 17]
    table = pd.DataFrame({"shop": np.repeat(["north", "south"], lengths), "size": np.repeat([1.0, 5.0], lengths)})
    table = table.assign(x=rng.normal(size=37), y=np.where(np.arange(37) % 12, rng.normal(size=37), np.nan))
    fit = shops(sd).fit(table, **options)
    fit.save(path := tmp_path / "fit.ppl", data=False)
    assert not any(37 in array.shape for array in arrays_in(path))
    future = pd.DataFrame({"shop": ["south", "north"] * 2, "x": [1.0, 2, 3, 4]})
    ours, theirs = (each.predict("y", future, ahead=2) for each in (ppl.load(path), fit))
    np.testing.assert_allclose([(ours.mean - theirs.mean) / theirs.sd, ours.sd / theirs.sd - 1], 0, atol=within)


@pytest.mark.parametrize("step", [lambda fit: fit, lambda fit: fit.linear_response()], ids=["plain", "corrected"])
def test_without_data_no_label_weight_gap_or_effect_of_a_row_is_kept(step, tmp_path):
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=5.0), ppl.Gamma("tau", 3.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("own", mu, precision=tau), sd=0.3, observed=True)
    y = pd.Series(np.r_[np.nan, np.cos(np.arange(36))], [f"patient {i}" for i in range(37)])
    fit = step(model.fit({"y": y}, weights={"n": 1.0 + np.arange(37) % 3}, refine=False))
    fit.save(path := tmp_path / "fit.ppl", data=False)
    assert b"patient" not in path.read_bytes()
    assert not any(37 in array.shape or 38 in array.shape for array in arrays_in(path))
    ours, theirs = (each.predict("y", {"y": [0.0]}) for each in (ppl.load(path), fit))
    assert ours.var == pytest.approx(theirs.var, rel=0.03)


def test_a_version_1_file_without_data_still_opens_whole(again):
    lean, fit = ppl.load(Path(__file__).parent / "level_without_data_version1.ppl"), made("level")[0]
    assert_close(lean["x"].mean, fit["x"].mean)
    for each in (lean, again(lean), again(lean, data=False)):
        assert_close(each.predict("y", ahead=2).var, fit.predict("y", ahead=2).var)


@pytest.mark.parametrize("name", ["coin", "normal_gamma", "mixture", "topics", "groups", "em", "updated", "corrected"])
def test_without_data_it_updates_as_before(name, again):
    fit, new = made(name)
    lean, whole = again(again(fit, data=False)).update(new), fit.update(new)
    assert_close(*({"elbo": each.elbo, **posteriors(each)} for each in (lean, whole)))


def test_an_inferred_fit_does_not_carry_the_training_rows(tmp_path):
    fit, new = made("mixture")
    fit.infer(new).save(tmp_path / "fit.ppl")
    content = (tmp_path / "fit.ppl").read_bytes()
    assert new["y"][0, 0].tobytes() in content and POINTS[2, 0].tobytes() not in content


@pytest.mark.parametrize("name", ["mixture", "inferred", "updated", "gibbs"])
def test_fits_pickle(name):
    fit, _ = made(name)
    assert_close(posteriors(pickle.loads(pickle.dumps(fit))), posteriors(fit))
    assert_close(posteriors(copy.deepcopy(fit)), posteriors(fit))


OWN = """
import ppl
from ppl.extend import Distribution, Parameter, constraints, distribution, log

@distribution
class Waiting(Distribution):
    support = constraints.COUNT
    p = Parameter(constraints.PROBABILITY)
    def log_density(self, x): return x * log(1 - self.p) + log(self.p)
    def moments(self): return (1 - self.p) / self.p, (1 - self.p) / self.p**2
    @classmethod
    def draw(cls, rng, p): return rng.geometric(p) - 1.0

with ppl.Model() as model:
    p = ppl.Beta("p", 2.0, 3.0)
    with ppl.Plate("n"):
        Waiting("y", p, observed=True)
fit = model.fit({"y": [0, 4, 1, 2]})
"""

ELSEWHERE = """
import pickle, sys, ppl
print(ppl.load("mixture.ppl")["pi"].mean[0])
try:
    ppl.load("own.ppl")
except ppl.StorageError as error:
    print("own_waiting" in sys.modules, error)
model, fit = pickle.loads(open("both.pickle", "rb").read())
print(ppl.load("own.ppl")["p"].mean, fit["p"].mean, model.fit({"y": [3]})["p"].mean)
"""


def test_a_new_process_needs_nothing_but_a_distribution_of_your_own(tmp_path, monkeypatch):
    (tmp_path / "own_waiting.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    import own_waiting as own

    own.fit.save(tmp_path / "own.ppl")
    made("mixture")[0].save(tmp_path / "mixture.ppl")
    (tmp_path / "both.pickle").write_bytes(pickle.dumps((own.model, own.fit)))
    monkeypatch.setenv("PYTHONPATH", str(Path(ppl.__file__).parent.parent))
    run = subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=tmp_path, capture_output=True, text=True)
    assert not run.returncode, run.stderr
    share, refusal, means = run.stdout.splitlines()
    assert float(share) == made("mixture")[0]["pi"].mean[0]
    assert refusal.startswith("False") and "distribution 'Waiting' from the module 'own_waiting'" in refusal
    assert list(map(float, means.split())) == pytest.approx([6 / 16, 6 / 16, 3 / 9])
