"""With no client. The reference is always the fit of the same data in memory."""

import copy
import gc
import tracemalloc

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import distributed_cases as cases
from helpers.distributed_cases import assert_same_course, swept

import ppl
from ppl.examples import clinics, gmm, lda, mf, nmf, pca, raters, regression, robust

GMM, LDA, MF, REGRESSION = gmm.model(4), lda.model(3), mf.model(2), regression.model()


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def votes():
    rng = np.random.default_rng(0)
    item, rater = rng.integers(70, size=500), rng.integers(4, size=500)
    return pd.DataFrame({"item": item, "rater": rater, "answer": np.where(rng.random(500) < 0.8, item % 3, 0)})


CASES = {
    "mixture": lambda: (GMM, {"x": cases.clusters()}, {}),
    "mixture by EM": lambda: (GMM, {"x": cases.clusters()}, {"method": "em"}),
    "counts of words": lambda: (LDA, {"w": cases.counts()}, {}),
    "documents in runs": lambda: (LDA, cases.tokens(), {}),
    "documents in every partition": lambda: (LDA, shuffled(cases.tokens(20)), {}),
    "sequences in runs": lambda: (*cases.sequences(), {}),
    "users in every partition": lambda: (MF, cases.ratings(), {}),
    "selectors in every partition": lambda: (raters.model(), votes(), {}),
    "regression": lambda: (REGRESSION, regression.data(), {}),
    "heavy tails": lambda: (robust.model(), robust.data(), {}),
    "damped steps": lambda: (clinics.model(), clinics.data(), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_any_partitioning_takes_the_course_of_the_fit_in_memory(name):
    model, data, options = CASES[name]()
    ours, theirs = swept(model, cases.cut(data), **options), swept(model, data, **options)
    assert_same_course(ours, theirs)
    for variable in model.graph.of_kind("latent"):
        np.testing.assert_allclose(np.asarray(ours[variable.name].mean), theirs[variable.name].mean, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_rows_that_are_counted_into_tables_take_the_same_course(name, force):
    model, data, options = CASES[name]()
    theirs = swept(model, data, 3, **options)
    force(least_tabulated=1)
    assert_same_course(swept(copy.deepcopy(model), cases.cut(data), 3, **options), theirs)


ACCELERATED = {
    "extrapolated rows": lambda: (nmf.model(3), {"x": cases.counts()}),
    "dense counts": lambda: (nmf.model(2), {"x": cases.counts(20, 10).toarray()}),
    "rotated rows": lambda: (pca.model(3), {"x": pca.data()[1]}),
    "shifted rows": lambda: (cases.factors(biases=True), {"x": pca.data()[0][:, :6]}),
    "a precision for each row": lambda: (cases.factors(biases=False), {"x": pca.data()[1]}),
}


@pytest.mark.parametrize("name", ACCELERATED)
def test_factors_of_the_rows_are_accelerated_as_in_memory(name, large):
    model, data = ACCELERATED[name]()
    start, rows = swept(model, data, 1), data["x"].shape[0]
    ours = swept(model, {"x": cases.array(data["x"], (0, 7, rows - 7))}, 9, init=start)
    assert_same_course(ours, swept(model, data, 9, init=start))


def test_values_for_the_rows_start_them(large):
    model, counts, rng = nmf.model(2), cases.counts(), np.random.default_rng(0)
    shapes = {name: swept(model, {"x": counts}, 1)[name].mean.shape for name in ("theta", "beta")}
    init = {name: rng.gamma(2, size=shape) for name, shape in shapes.items()}
    assert_same_course(swept(model, {"x": cases.array(counts)}, init=init), swept(model, {"x": counts}, init=init))


def test_point_estimates_for_the_rows():
    model, x = cases.factors(biases=False), pca.data()[1][:40]
    ours, theirs = (model.fit({"x": each}, point=["scale"], tol=1.0) for each in (cases.array(x, (15, 25)), x))
    assert ours.converged
    assert_same_course(ours, theirs)
    np.testing.assert_allclose(ours["scale"].mean.compute(), theirs["scale"].mean, rtol=1e-7)


def test_a_start_by_values_gives_the_same_course_however_small_the_sample(large):
    x = cases.clusters()
    init = {"mu": cases.CENTRES + 1, "Lambda": 1.0, "pi": np.full(4, 0.25)}
    assert_same_course(swept(GMM, {"x": cases.array(x)}, init=init), swept(GMM, {"x": x}, init=init))


def test_a_start_for_each_row_is_read_at_the_sample(large):
    x = cases.clusters()
    labels = np.square(x[:, None] - cases.CENTRES).sum(-1).argmin(1)
    fit = swept(GMM, {"x": cases.array(x)}, init={"z": 3 - labels})
    np.testing.assert_allclose(fit["mu"].mean, cases.CENTRES[::-1], atol=0.3)


def test_a_fit_of_partitions_starts_another(large):
    data = {"w": cases.counts()}
    first = swept(LDA, cases.cut(data), 20)
    assert swept(LDA, cases.cut(data), 1, init=first).elbo >= first.elbo - 1e-8
    assert swept(LDA, data, 5, init=first).elbo == pytest.approx(first.elbo, rel=5e-3)


@pytest.mark.parametrize("method", ["vb", "em", "svi"])
def test_the_default_start_finds_every_cluster_in_sorted_rows(method, large):
    x = cases.clusters(2000)
    fit = GMM.fit({"x": da.from_array(x, (500, 2))}, method=method, threads=1)
    best = GMM.fit({"x": x}, method="em" if method == "em" else "vb").elbo
    assert fit.elbo == pytest.approx(best, rel=1e-4 if method == "svi" else 1e-6)


@pytest.mark.parametrize("name", ["counts of words", "sequences in runs", "regression"])
def test_stochastic_steps_come_near_the_optimum(name):
    model, data, _ = CASES[name]()
    fit = swept(model, cases.cut(data), 5, method="svi", batch_size=30 if name != "sequences in runs" else 8)
    assert fit.elbo == pytest.approx(model.fit(data, init=fit).elbo, rel=0.01)


def test_gaps_in_some_partitions_and_members_that_nothing_observes():
    frame = cases.ratings()
    frame.loc[:89, "rating"] = np.nan  # a whole partition
    frame.loc[frame["user"] == "u3", "rating"] = np.nan
    ours, theirs = swept(MF, cases.table(frame)), swept(MF, frame)
    assert_same_course(ours, theirs)
    np.testing.assert_allclose(ours["u"].sd, theirs["u"].sd, rtol=1e-7)

    x = cases.clusters()
    x[100:110] = np.nan
    start = swept(GMM, {"x": x}, 2)
    ours, theirs = (swept(GMM, {"x": each}, 2, init=start) for each in (cases.array(x), x))
    assert_same_course(ours, theirs)
    np.testing.assert_allclose(ours["z"].mean.compute(), theirs["z"].mean, atol=1e-8)


def test_steps_of_a_shared_chain_after_its_last_observation_in_any_partition_are_no_evidence():
    with ppl.Model() as model:
        tau, r, t = ppl.Gamma("tau", 2.0, rate=1.0), ppl.Plate("r"), ppl.Plate("t")
        with r, t:
            w = ppl.Chain("w", ppl.Normal.dist(0.0, sd=1.0), lambda last: ppl.Normal.dist(last, precision=tau))
        with ppl.Plate("n"), r, t:
            ppl.Normal("y", w, sd=0.5, observed=True)
    y = np.random.default_rng(0).normal(size=(6, 2, 12))
    y[:, 1, 4:] = y[:3, 1, 2:] = y[3:, 0, 9:] = np.nan
    ours, theirs = (swept(model, {"y": each}) for each in (da.from_array(y, chunks=(3, 2, 12)), y))
    assert_same_course(ours, theirs)
    assert ours["tau"].params["shape"] == pytest.approx(2 + (11 + 3) / 2)


def test_a_partition_whose_documents_are_all_empty():
    counts = cases.counts().tolil()
    counts[:6] = 0
    ours, theirs = swept(LDA, {"w": cases.array(counts.tocsr())}), swept(LDA, {"w": counts.tocsr()})
    assert_same_course(ours, theirs)
    np.testing.assert_allclose(ours["theta"].mean.compute(), theirs["theta"].mean, atol=1e-8)


def test_a_bag_of_lists():
    docs = cases.tokens(20).groupby("doc")["w"].agg(list).tolist()
    assert_same_course(swept(LDA, {"w": dask.bag.from_sequence(docs, npartitions=3)}), swept(LDA, {"w": docs}))


def test_values_and_weights_are_cut_as_the_rows_are():
    frame, weights = regression.data(), {"n": np.arange(100) % 3}
    x, y = frame[list(regression.WEIGHTS)], frame["y"]
    expected = REGRESSION.fit(frame, weights=weights).elbo
    for data, lazy_weights in [
        ({"x": da.from_array(x.to_numpy(), (30, 2)), "y": y.to_numpy()}, weights),
        ({"x": cases.table(x), "y": da.from_array(y.to_numpy(), 7)}, {"n": da.from_array(weights["n"], 50)}),
        ({"x": cases.table(x).to_dask_array(), "y": dd.from_pandas(y, 2)}, weights),
    ]:
        assert swept(REGRESSION, data, 1, weights=lazy_weights).elbo == pytest.approx(expected, rel=1e-12)


def grouped(declared=None):
    with ppl.Model() as model:
        farm, slope = ppl.Plate("farm"), ppl.Normal("slope", 0.0, sd=3.0)
        with farm:
            base = ppl.Normal("base", slope * ppl.Data("height"), sd=1.0)
        with ppl.Plate("row", 200):
            ppl.Normal("crop", base[ppl.Index("farm", farm)], sd=ppl.Data("noise", declared), observed=True)
    rng = np.random.default_rng(0)
    farms = np.sort(rng.integers(12, size=200))
    return model, pd.DataFrame({"farm": farms + 5, "height": farms / 3, "crop": rng.normal(farms), "noise": 1.5})


def test_a_value_of_each_group_is_gathered_from_the_rows_and_a_declared_one_is_cut():
    model, frame = grouped(np.linspace(1, 2, 200))
    assert_same_course(swept(model, cases.table(frame), 1), swept(model, frame, 1))


def test_parquet_is_streamed_and_leaves_no_file(tmp_path, force):
    force(most_resident_bytes=0)
    frame, scratch = cases.tokens(), tmp_path / "scratch"
    scratch.mkdir()
    cases.table(frame).to_parquet(tmp_path / "tokens", write_index=False)
    with dask.config.set({"temporary-directory": str(scratch)}):
        fit = swept(LDA, dd.read_parquet(tmp_path / "tokens"))
    theta, theirs = fit["theta"].mean, swept(LDA, frame)
    assert_same_course(fit, theirs)
    del fit
    gc.collect()
    assert any(scratch.iterdir())
    np.testing.assert_allclose(theta.compute(), theirs["theta"].mean, atol=1e-9)
    del theta
    gc.collect()
    assert not any(scratch.iterdir())


def test_memory_does_not_grow_with_the_rows(large):
    def peak(chunks):
        x = da.random.default_rng(0).normal(size=(chunks * 20_000, 2), chunks=(20_000, 2))
        tracemalloc.start()
        swept(gmm.model(1), {"x": x}, 1)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(24) - peak(4) < 0.25 * 20 * 20_000 * 16


def test_the_derivation_is_that_of_the_whole_data():
    frame = cases.ratings()
    assert MF.derive(cases.table(frame)).source() == MF.derive(frame).source()


def test_steps_after_a_sequence_ends_are_no_evidence():
    with ppl.Model() as model:
        q = ppl.Gamma("q", 1.0, rate=1.0)
        with ppl.Plate("s"), ppl.Plate("t"):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=3.0), lambda prev: ppl.Normal.dist(prev, precision=q))
            ppl.Normal("y", x, sd=1.0, observed=True)
    y = np.random.default_rng(0).normal(size=(4, 8)).cumsum(1)
    y[0, 2:] = y[1, 4:] = np.nan
    ours, theirs = (model.fit({"y": each}, refine=False, tol=1e-12) for each in (cases.array(y, (2, 2)), y))
    assert ours["q"].params["shape"] == pytest.approx(1 + (1 + 3 + 7 + 7) / 2)
    assert ours.elbo == pytest.approx(theirs.elbo)
    np.testing.assert_allclose(ours["x"].sd.compute(), theirs["x"].sd, rtol=1e-4)
