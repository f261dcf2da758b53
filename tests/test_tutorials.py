"""Each tutorial runs, and its results are what its text says they are."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent.parent / "tutorials"
pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning", "error::ppl.PriorWarning")


@pytest.fixture
def found(request, monkeypatch):
    """The variables of the tutorial that the test is named after."""
    monkeypatch.setattr(plt, "show", plt.close)
    plt.switch_backend("agg")
    return SimpleNamespace(**runpy.run_path(str(FOLDER / f"{request.node.name.removeprefix('test_')}.py")))


def test_every_tutorial_has_a_test():
    assert {f"test_{path.stem}" for path in FOLDER.glob("*.py")} == {name for name in globals() if "test_0" in name}


def test_01_first_model(found):
    slopes = [np.polyfit(rows["flipper"], rows["mass"], 1)[0] for _, rows in found.table.groupby("species")]
    assert found.fit["b"].mean == pytest.approx(slopes, abs=0.01)
    assert found.fit[found.b["Gentoo"] - found.b["Adelie"]].interval(0.95)[0] > 0


def test_02_mixtures(found):
    assert_allclose(np.sort(found.sparse["pi"].mean), [0] * 5 + [1 / 3] * 3, atol=0.04)
    assert found.dense["pi"].mean.min() > 0.05
    for concentration, count in zip(found.concentrations, found.in_use, strict=True):
        assert count == 3 if concentration <= 1.5 else count == 8 or concentration < 3


@pytest.mark.slow
def test_03_topics(found):
    assert "care" in found.leading["health"] and {"soviet", "nuclear", "forces"} & set(found.leading["arms"])
    assert found.perplexities["collapsed"] < found.perplexities["mean field"] < found.perplexities["word frequencies"]


def test_04_factorization(found):
    assert np.sum(np.linalg.norm(found.fit["u"].mean, axis=0) > 0.1) == found.found.rank == 4
    assert_allclose(found.iterated, [*found.found.singular_values, *[0] * 6], atol=0.1)
    assert found.error < 0.7


@pytest.mark.slow
def test_05_multilevel(found):
    ratio = found.spreads / found.spreads.loc["Gibbs"]
    assert ratio.loc["all apart", "effect"] < 0.65 and 0.9 < ratio.loc["default", "effect"] < 1.05
    assert ratio.loc["blocks", "kappa"] < 0.75 and 0.85 < ratio.loc["default", "kappa"] < 1.15


def test_06_sequences(found):
    assert found.right > 0.9
    assert np.abs(found.smoothed - found.is_busy).mean() < np.abs(found.filtered - found.is_busy).mean()
    assert found.smooth["level"].sd[105] > 2 * found.smooth["level"].sd[50]
    assert_allclose(np.diff(found.forecast.var), found.smooth["step"].mean ** 2)


@pytest.mark.slow
def test_07_methods(found):
    means, sds = found.upper.loc["mean"], found.upper.loc["sd"]
    assert np.ptp(means) < 0.03 and np.isnan(sds["em"])
    assert sds["mean field"] < 0.8 * sds["gibbs"] and sds["vb"] == pytest.approx(sds["gibbs"], rel=0.1)
    above = found.criteria - found.criteria.min()
    assert above.loc[1].min() > 20 and above.loc[2, "free energy"] == 0
    assert abs(above.loc[3, "WAIC"] - above.loc[2, "WAIC"]) < 1


def test_08_your_own(found):
    squares = found.truth["life"].reshape(8, 40) ** 2
    assert_allclose(found.fit["lambda"].mean, 43 / (found.fit["beta"].mean + squares.sum(1) / 2), rtol=2e-3)
    assert np.sum((found.low < found.truth["lambda"]) & (found.truth["lambda"] < found.high)) >= 7
    for name, truth in {"heat": 0.5, "damp": 1.5}.items():
        assert abs(found.refined[name].mean - truth) < 3 * found.refined[name].sd


def test_09_formula(found):
    slopes = np.linalg.lstsq(found.design, found.table["mass"])[0]
    assert_allclose(found.fit["b"].mean, slopes, atol=0.02)
    assert (
        found.checks.loc["flipper", "Chinstrap"] > 0.99
        and found.checks.loc["flipper + species"].between(0.3, 0.7).all()
    )
    assert found.ranking.index[0] == "flipper + species" and not found.ranking["warning"].any()
    assert found.ranking["elpd_diff"].iloc[1] > 2 * found.ranking["dse"].iloc[1]
    assert found.gap.mean == pytest.approx(slopes[3] - slopes[2], abs=0.02) and found.chance > 0.99
