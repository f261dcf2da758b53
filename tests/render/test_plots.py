"""Each picture is the one that its rule gives, and draws the right numbers."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers.saved_cases import SERIES, made, normal_gamma
from scipy import stats

import ppl

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def halved(values, *plates, name="mu"):
    """A fit whose posterior is normal, with half of these values for its mean and a variance of a half."""
    with ppl.Model() as model:
        axes = [ppl.Plate(*plate) for plate in plates]
        for axis in axes:
            axis.__enter__()
        ppl.Normal("y", ppl.Normal(name, 0.0, sd=1.0), sd=1.0, observed=True)
        for axis in axes:
            axis.__exit__()
    return model.fit({"y": values})


def test_a_number_gets_its_density():
    x, y = made("coin")[0].plot("p").axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, stats.beta(5, 4).pdf(x), rtol=2e-3)


def test_an_expression_gets_a_density_from_draws():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=0.5)
        ppl.Normal("y", mu, sd=0.5, observed=True)
    x, y = model.fit({"y": 0.0}).plot(ppl.exp(mu)).axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, stats.lognorm(0.125**0.5).pdf(x), atol=0.09)


def test_the_draws_of_a_sampler_are_smoothed_by_bins():
    fit = normal_gamma(method="gibbs", draws=500, warmup=5, chains=2)[0]
    x, y = fit.plot("tau").axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, stats.gamma(2.5, scale=1 / 3.5).pdf(x), atol=0.25)


def test_a_predicted_count_gets_bars():
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.Gamma("rate", 2.0, rate=1.0), observed=True)
    fit = model.fit({"y": 4})
    heights = {bar.get_center()[0]: bar.get_height() for bar in fit.plot(fit.predict("y")).axes[0].patches}
    np.testing.assert_allclose(list(heights.values()), stats.nbinom(6, 2 / 3).pmf(np.round(list(heights))), atol=0.01)


def test_a_short_list_gets_a_forest():
    (axes,) = halved([2.0, -4.0], ("g", ["a", "b"])).plot("mu").axes
    assert ticks(axes.yaxis) == ["a", "b"]
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends.T, stats.norm([1.0, -2.0], 0.5**0.5).interval(0.95))


def test_a_long_list_is_ranked_and_thinned(rng):
    values = rng.normal(size=20_000)
    (axes,) = halved(values, ("g",)).plot("mu").axes
    means = axes.lines[0].get_xdata()
    assert len(means) == 1000 and (np.diff(means) <= 0).all()
    assert ticks(axes.yaxis)[::10] == [str(values.argmax()), str(values.argmin())]


def test_a_small_table_gets_squares_whose_areas_are_its_means(rng):
    values = rng.normal(size=(3, 6))
    squares = halved(values, ("row",), ("column",)).plot("mu").axes[0].collections[0]
    areas = np.array([np.ptp(path.vertices[:, 0]) ** 2 for path in squares.get_paths()])
    np.testing.assert_allclose(areas / areas.max(), np.abs(values).ravel() / np.abs(values).max())
    assert list(squares.get_facecolors()[:, 0] > 0.5) == list(values.ravel() < 0)


def test_a_large_table_gets_a_heat_map_of_bounded_size(rng):
    values = rng.normal(size=(2000, 5))
    figure = halved(values, ("row",), ("column",)).plot("mu")
    image = figure.axes[0].images[0].get_array()
    assert image.shape == (400, 5) and "400 × 5 of 2,000 × 5" in figure.get_suptitle()
    np.testing.assert_allclose(image[[0, -1]], values[[0, -1]] / 2)


def test_many_pairs_are_points_in_a_plane(rng):
    values = rng.normal(size=(50, 2))
    np.testing.assert_allclose(halved(values, ("row",), ("axis",)).plot("mu").axes[0].lines[0].get_xydata(), values / 2)


def test_further_axes_give_panels(rng):
    figure = halved(rng.normal(size=(13, 2, 2)), ("g",), ("row",), ("column",)).plot("mu")
    assert [axes.get_title() for axes in figure.axes] == [f"g {number}" for number in range(12)]
    assert figure.get_suptitle().endswith("(12 of 13)")


def test_long_rows_of_probabilities_show_their_leaders():
    with ppl.Model() as model:
        word = ppl.Plate("word", [f"w{i}" for i in range(60)])
        with ppl.Plate("author", ["Ann", "Bo"]) as author:
            p = ppl.Dirichlet("p", 0.1, over=word)
            with ppl.Plate("token", within=author):
                ppl.Categorical("y", p, observed=True)
    fit = model.fit({"y": [["w5", "w9", "w9"], ["w50"]]})
    ann, bo = fit.plot("p").axes
    assert (ann.get_title(), ticks(ann.yaxis)[:2], ticks(bo.yaxis)[0]) == ("Ann", ["w9", "w5"], "w50")
    assert ann.patches[0].get_width() == pytest.approx(2.1 / 9)
    assert fit.plot("y").axes[0].patches[0].get_data().values[9] == 2


def test_a_chain_gets_a_band_in_each_sequence():
    with ppl.Model() as model:
        site = ppl.Plate("site")
        with site, ppl.Plate("t", within=site):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=9.0), lambda prev: ppl.Normal.dist(prev, sd=9.0))
            ppl.Normal("y", x, sd=1e-3, observed=True)
    long, short = model.fit(pd.DataFrame({"site": list("babab"), "y": [1.0, 2, 3, 4, 5]})).plot("x").axes
    assert (long.get_title(), short.get_title()) == ("b", "a")
    np.testing.assert_allclose(long.lines[0].get_ydata(), [1, 3, 5], atol=1e-4)
    assert long.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(5 + 1.96e-3, abs=1e-5)


def test_a_discrete_chain_gets_its_probabilities_along_time():
    fit = made("hidden_states")[0]
    image = fit.plot("z").axes[0].images[0].get_array()
    assert list(image[fit["rate"].mean.argmax()] > 0.5) == [False] * 3 + [True] * 3 + [False] * 2


def test_the_bound_is_drawn_after_each_sweep():
    fit = made("groups")[0]
    np.testing.assert_array_equal(fit.plot().axes[0].lines[0].get_ydata(), fit.history)
    with pytest.raises(ppl.ModelError, match="no bound to plot"):
        made("gibbs")[0].plot()
    with pytest.raises(ppl.ModelError, match="Did you mean 'beta'"):
        fit.plot("betta")


def test_text_stays_text_and_nothing_global_changes():
    before = dict(matplotlib.rcParams)
    figure = halved([1.0, 2.0], ("$g_$", ["$a_$", "b\nc"]), name=r"$\x$").plot(r"$\x$")
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert ticks(figure.axes[0].yaxis) == ["$a_$", r"b\nc"]
    assert figure.canvas.manager is None and dict(matplotlib.rcParams) == before


def test_a_model_shows_in_a_notebook():
    with ppl.Model("<b>") as model, ppl.Plate("n"):
        ppl.Normal("y", 0.0, sd=1.0, observed=True)
    assert repr(model) == "<Model '<b>': variables 'y'; plates 'n'>"
    assert model._repr_svg_().startswith("<svg") and "<b>" not in model._repr_svg_()


def test_a_band_along_an_input_lies_over_the_data(rng):
    with ppl.Model() as model:
        b = ppl.Normal("b", 0.0, sd=5.0)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Deterministic("line", b * ppl.Data("x")), sd=1.0, observed=True)
    x, y = rng.normal(size=(2, 20))
    fit = model.fit({"x": x, "y": y})
    for name, along in (("y", np.sort(x)), ("line", np.sort(x)), (fit.predict("y", {"x": [3.0, -3.0]}), [-3, 3])):
        curve, points = fit.plot(name, x="x").axes[0].lines
        np.testing.assert_allclose(curve.get_data(), [along, fit["b"].mean * np.array(along)])
        np.testing.assert_array_equal(points.get_data(), [x, y])
    for name, along in (("y", "b"), ("b", "x")):
        with pytest.raises(ppl.ModelError, match="`x=`"):
            fit.plot(name, x=along)


def test_a_chain_shows_the_data_and_a_forecast_its_history():
    fit = made("level")[0]
    np.testing.assert_array_equal(fit.plot("x").axes[0].lines[1].get_ydata(), SERIES)
    history = fit.plot(fit.predict("y", ahead=3)).axes[0].lines[1]
    np.testing.assert_array_equal(history.get_data(), [range(-8, 0), SERIES])


def test_the_largest_effects_of_a_long_list_are_named():
    largest, smallest = halved(np.arange(100.0), ("g", [f"g{i}" for i in range(100)])).plot("mu").axes[0].texts
    assert largest.get_text().startswith("g99: 49.5\ng98: 49") and smallest.get_text().endswith("g0: 0")
