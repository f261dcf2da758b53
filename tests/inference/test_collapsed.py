"""Collapsed VB against plain loops over expanded rows, and collapsed Gibbs against enumeration."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse, special, stats

import ppl
from ppl.examples import lda
from ppl.inference.collapsed import cvb0 as averaging
from ppl.ir.statistics import IndicatorOf

COUNTS = sparse.csr_array(np.array([[3, 1, 0], [0, 1, 2]]))
DOCS, WORDS = [0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 2, 2]
ALPHA, ETA = np.array([0.3, 0.7]), 0.5
BAGS = np.array([[4, 1, 0], [20, 2, 1], [0, 2, 3], [1, 0, 2], [1, 1, 1]])
WROTE = np.array([[1.0, 3.0, 0.0], [0.0, 1.0, 1.0]])
EXACTLY = {"collapse": True, "tol": 0, "max_sweeps": 150}
SAMPLED = {"method": "gibbs", "collapse": True, "draws": 4000, "warmup": 50, "chains": 1}

pytestmark = pytest.mark.filterwarnings("ignore::ppl.errors.ConvergenceWarning", "ignore::ppl.errors.PriorWarning")


def topics(authors=False, eta=ETA):
    with ppl.Model() as model:
        k, word, doc = ppl.Plate("k", 2), ppl.Plate("word"), ppl.Plate("doc")
        author, token = ppl.Plate("author"), ppl.Plate("token", within=doc)
        with k:
            beta = ppl.Dirichlet("beta", ppl.Data("eta", eta, over=word) if np.ndim(eta) else eta, over=word)
        with author if authors else doc:
            theta = ppl.Dirichlet("theta", ALPHA, over=k)
        with doc:
            wrote = ppl.Data("wrote", over=author) if authors else None
            with token:
                shares = theta[ppl.Categorical("x", wrote / ppl.sum(wrote, over=author))] if authors else theta
                ppl.Categorical("w", beta[ppl.Categorical("z", shares)], observed=True)
    return model


def bags(ragged=False):
    with ppl.Model() as model:
        n, k, word = ppl.Plate("n"), ppl.Plate("k", 2), ppl.Plate("word")
        pi = ppl.Dirichlet("pi", ALPHA, over=k)
        with k:
            beta = ppl.Dirichlet("beta", ETA, over=word)
        with n:
            z = ppl.Categorical("z", pi)
            if ragged:
                with ppl.Plate("token", within=n):
                    ppl.Categorical("x", beta[z], observed=True)
            else:
                ppl.Multinomial("x", beta[z], observed=True)
    return model


def gaussians():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", ALPHA, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=2.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    return model


def integrated(concentrations):
    return (special.gammaln(concentrations).sum(-1) - special.gammaln(concentrations.sum(-1))).sum()


def counted(shape, *codes, weights=1.0):
    table = np.zeros(shape)
    np.add.at(table, codes, weights)
    return table


def enumerated(states, rows, log_joint):
    """Each row's exact marginal."""
    every = np.array(list(itertools.product(range(states), repeat=rows)))
    return np.einsum("a,ars->rs", special.softmax([log_joint(z) for z in every]), np.eye(states)[every])


@pytest.mark.parametrize("data", [COUNTS, [[0, 0, 0, 1], [1, 2, 2]]], ids=["cells", "tokens"])
def test_a_cell_leaves_out_one_of_its_tokens(data):
    fit = topics().fit({"w": data}, init={"beta": np.full((2, 3), 1 / 3), "theta": np.full((2, 2), 0.5)}, collapse=True)
    expected = np.array([0.048014, 0.166219, 0.597840, 0.825494])
    r = fit["z"].mean
    assert r[:, 0] == pytest.approx(expected if data is COUNTS else expected.repeat([3, 1, 1, 2]), abs=3e-6)
    tokens = r.repeat([3, 1, 1, 2], axis=0) if data is COUNTS else r
    assert fit["beta"].params["concentration"] == pytest.approx(ETA + counted((3, 2), WORDS, weights=tokens).T)
    assert fit["theta"].params["concentration"] == pytest.approx(ALPHA + counted((2, 2), DOCS, weights=tokens))
    assert fit.converged and fit.elbo is None and fit.history is None and "no bound" in repr(fit)


@pytest.mark.parametrize("blocks", [None, [["x"], ["z"]]], ids=["one block", "two"])
def test_authors_and_topics_are_updated_jointly(blocks):
    fit = topics(authors=True).fit({"w": [WORDS[:4], WORDS[4:]], "wrote": WROTE}, blocks=blocks, **EXACTLY)
    beta, theta = (fit[name].params["concentration"] for name in ("beta", "theta"))
    for doc, word, of_x, of_z in zip(DOCS, WORDS, fit["x"].mean, fit["z"].mean, strict=True):
        r = np.outer(of_x, of_z)
        for _ in range(100):
            r = WROTE[doc, :, None] * (theta - r) / (theta.sum(1) - of_x)[:, None] * (beta[:, word] - of_z)
            r /= beta.sum(1) - of_z
            r /= r.sum()
        assert r.sum(1) == pytest.approx(of_x, abs=1e-5) and r.sum(0) == pytest.approx(of_z, abs=1e-5)


@pytest.mark.parametrize("ragged", [False, True], ids=["multinomial", "tokens"])
def test_a_selector_with_many_counts_leaves_them_all_out(ragged):
    fit = bags(ragged).fit({"x": sparse.csr_array(BAGS)}, **EXACTLY)
    r = fit["z"].mean
    for n, bag in enumerate(BAGS):
        others = ETA + r.T @ BAGS - np.outer(r[n], bag)
        evidence = [stats.dirichlet_multinomial.logpmf(bag, row, bag.sum()) for row in others]
        assert r[n] == pytest.approx(special.softmax(np.log(ALPHA + r.sum(0) - r[n]) + evidence), abs=1e-5)


def test_thousands_of_counts_in_a_row_do_not_underflow():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.multinomial(3000, p, 4) for p in rng.dirichlet(np.ones(1500), 2)])
    mode = bags().fit({"x": x}, collapse=True)["z"].mode
    assert (mode == mode[0]).tolist() == [True] * 4 + [False] * 4


def test_what_is_not_collapsed_keeps_its_own_update():
    x = np.array([-2.0, -1.5, -0.2, 0.4, 1.9, 2.5, 3.0])
    fit = gaussians().fit({"x": x}, collapse=["pi"])
    r, mean, variance = fit["z"].mean, fit["mu"].mean, fit["mu"].var
    assert variance == pytest.approx(1 / (0.25 + r.sum(0)), abs=1e-5)
    assert mean == pytest.approx(variance * (x @ r), abs=1e-5)
    logits = np.log(ALPHA + r.sum(0) - r) - ((x[:, None] - mean) ** 2 + variance) / 2
    assert fit.converged and r == pytest.approx(special.softmax(logits, axis=1), abs=1e-5)


def test_only_the_named_tables_are_collapsed():
    fit = topics().fit({"w": [WORDS[:4], WORDS[4:]]}, **{**EXACTLY, "collapse": ["theta"]})
    r, beta = fit["z"].mean, fit["beta"].params["concentration"]
    mean_log = special.digamma(beta) - special.digamma(beta.sum(1, keepdims=True))
    logits = np.log(ALPHA + counted((2, 2), DOCS, weights=r)[DOCS] - r) + mean_log[:, WORDS].T
    assert r == pytest.approx(special.softmax(logits, axis=1), abs=1e-5)


def test_a_weighted_member_is_its_repeats():
    init = {"beta": [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]}
    weighted = topics().fit({"w": COUNTS}, weights={"doc": [2, 1]}, init=init, **EXACTLY)
    repeated = topics().fit({"w": COUNTS[[0, 0, 1]]}, init=init, **EXACTLY)
    assert weighted["beta"].mean == pytest.approx(repeated["beta"].mean, abs=1e-6)
    assert weighted["theta"].mean == pytest.approx(repeated["theta"].mean[1:], abs=1e-6)


def test_zero_concentrations_stay_zero():
    fit = topics(eta=np.array([[1.0, 1.0, 0.0], [0.0, 1.0, 1.0]])).fit({"w": COUNTS}, collapse=True)
    assert fit["beta"].mean[0, 2] == fit["beta"].mean[1, 0] == 0
    assert fit["z"].mean[[0, 3]].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ppl.DataError, match="probability 0"):
        topics(eta=np.array([[1.0, 1.0, 0.0], [1.0, 1.0, 0.0]])).fit({"w": COUNTS}, collapse=True)


def test_lanes_find_the_topics_and_agree_on_any_number_of_threads(monkeypatch, force):
    force(least_lane_work=1)
    rng = np.random.default_rng(0)
    truth = np.kron(np.eye(3), np.full(4, 0.25))
    counts = sparse.csr_array(np.array([rng.multinomial(40, p @ truth) for p in rng.dirichlet([0.3] * 3, 60)]))
    monkeypatch.setattr(averaging, "LANE_WORK", 1)
    one, many = (lda.model(3, 0.3).fit({"w": counts}, collapse=True, threads=n, restarts=2) for n in (1, 3))
    assert np.array_equal(one["beta"].mean, many["beta"].mean)
    assert np.abs(one["beta"].mean[:, None] - truth).max(-1).min(0).max() < 0.05
    assert (one["beta"].params["concentration"] - 0.01).sum(0) == pytest.approx(counts.sum(0))


def test_the_fit_is_an_ordinary_one():
    early = []
    fit = topics().fit({"w": COUNTS}, callback=early.append, **EXACTLY)
    assert early[0].elbo is None and early[-1].sweep == 150
    first = early[0].fit()
    assert first["theta"].params["concentration"][0] == pytest.approx(ALPHA + [3, 1] @ first["z"].mean[:2])
    assert fit.predict("w").mean[0] == pytest.approx(fit["z"].mean[0] @ fit["beta"].mean)
    likes_word_0 = fit["beta"].mean[:, 0].argmax()
    assert fit.infer({"w": [[0] * 20]})["theta"].mean[0, likes_word_0] > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(first.factors["z"])).expect(IndicatorOf("z")), first["z"].mean)
    assert "beta" in str(fit.summary())


def test_gibbs_matches_enumeration_on_topics():
    def log_joint(z):
        return integrated(ETA + counted((2, 3), z, WORDS)) + integrated(ALPHA + counted((2, 2), DOCS, z))

    exact = enumerated(2, 7, log_joint)[[0, 3, 4, 5], 0]
    assert exact == pytest.approx([0.404834, 0.354336, 0.373566, 0.429452], abs=1e-6)
    fit = topics().fit({"w": COUNTS}, **SAMPLED)
    assert fit["z"].mean[:, 0] == pytest.approx(exact, abs=0.04)


def test_gibbs_matches_enumeration_on_authors():
    docs, words = [0, 0, 1, 1], [0, 1, 1, 2]

    def log_joint(states):
        x, z = np.divmod(states, 2)
        with np.errstate(divide="ignore"):
            known = np.log(WROTE[docs, x]).sum()
        return known + integrated(ETA + counted((2, 3), z, words)) + integrated(ALPHA + counted((3, 2), x, z))

    exact = enumerated(6, 4, log_joint).reshape(4, 3, 2)
    fit = topics(authors=True).fit({"w": [[0, 1], [1, 2]], "wrote": WROTE}, **SAMPLED)
    assert fit["x"].mean == pytest.approx(exact.sum(2), abs=0.04)
    assert fit["z"].mean == pytest.approx(exact.sum(1), abs=0.04)


def test_gibbs_matches_enumeration_on_bags():
    x = BAGS[[0, 2, 3, 4]]
    exact = enumerated(2, 4, lambda z: integrated(ETA + np.eye(2)[z].T @ x) + integrated(ALPHA + counted(2, z)))
    assert bags().fit({"x": x}, **SAMPLED)["z"].mean == pytest.approx(exact, abs=0.05)


def test_gibbs_draws_the_other_blocks_too():
    x = np.array([-1.0, 0.0, 0.5, 1.5])

    def log_joint(z):
        covariance = np.eye(4) + 4.0 * (z[:, None] == z)
        return stats.multivariate_normal.logpdf(x, cov=covariance) + integrated(ALPHA + counted(2, z))

    fit = gaussians().fit({"x": x}, **{**SAMPLED, "draws": 2500})
    exact = enumerated(2, 4, log_joint)
    assert fit["z"].mean == pytest.approx(exact, abs=0.07)
    assert fit["pi"].mean == pytest.approx((ALPHA + exact.sum(0)) / 5, abs=0.06)


def test_gibbs_matches_enumeration_where_a_switch_picks_the_table():
    with ppl.Model() as model:
        word = ppl.Plate("word", 3)
        rare, common = ppl.Dirichlet("rare", 0.2, over=word), ppl.Dirichlet("common", 2.0, over=word)
        with ppl.Plate("n"):
            ppl.Categorical("w", ppl.where(ppl.Bernoulli("s", 0.3), rare, common), observed=True)
    words = np.array([0, 0, 0, 1, 2])

    def log_joint(s):
        return stats.bernoulli.logpmf(s, 0.3).sum() + integrated([[2.0], [0.2]] + counted((2, 3), s, words))

    assert model.fit({"w": words}, **SAMPLED)["s"].mean == pytest.approx(enumerated(2, 5, log_joint)[:, 1], abs=0.04)


def test_gibbs_matches_enumeration_where_selectors_of_two_plates_share_a_table_along_different_axes():
    with ppl.Model() as model:
        k, out = ppl.Plate("k", 2), ppl.Plate("out", 2)
        level = ppl.Data("level", [0.0, 1.0], over=out)
        with k:
            table = ppl.Dirichlet("table", ALPHA, over=out)
        with ppl.Plate("n"):
            ppl.Categorical("a", table[ppl.Categorical("z", np.array([0.6, 0.4]), over=k)], observed=True)
        with ppl.Plate("m"):
            y = ppl.Categorical("y", table[ppl.Index("i", k)])
            ppl.Normal("b", level[y], sd=1.0, observed=True)
    data = {"a": [0, 0, 1], "i": [0, 1], "b": [-1.0, 0.5]}

    def log_joint(states):
        z, y = states[:3], states[3:]
        counts = counted((2, 2), z, data["a"]) + counted((2, 2), data["i"], y)
        return np.log([0.6, 0.4])[z].sum() + stats.norm.logpdf(data["b"], y).sum() + integrated(ALPHA + counts)

    fit = model.fit(data, **SAMPLED)
    assert np.vstack([fit["z"].mean, fit["y"].mean]) == pytest.approx(enumerated(2, 5, log_joint), abs=0.04)


def test_the_derivation_has_the_collapsed_update_and_the_source_has_its_kernel():
    update = "∝ (0.01 + C_β[k,w[d,n]]) (0.1 + C_θ[d,k])/(0.01 V + ∑_v C_β[k,v])"
    assert f"r[d,n,k] {update}" in str(lda.model().derive(collapse=True))
    assert f"p(z[d,n] = k | rest) {update}" in str(lda.model().derive(collapse=True, method="gibbs"))
    assert "m[n,k,w] = x[n,w]" in str(bags().derive(collapse=True))
    source = gaussians().derive(collapse=True).source()
    assert "def update_mu(" in source and "def visit(" in source and "q['pi'].expect" not in source


def test_refusals_name_the_reason():
    with ppl.Model() as hmm:
        k = ppl.Plate("k", 2)
        with k:
            moves, mu = ppl.Dirichlet("A", 1.0, over=k), ppl.Normal("mu", 0.0, sd=1.0)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(np.ones(2) / 2, over=k), lambda z: ppl.Categorical.dist(moves[z]))
            ppl.Normal("x", mu[z], sd=1.0, observed=True)
    with ppl.Model() as learned:
        k = ppl.Plate("k", 2)
        pi, mu = ppl.Dirichlet("pi", ppl.Param("a", 1.0), over=k), ppl.Data("mu", [0, 1], over=k)
        with ppl.Plate("n"):
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    for model, options, message in [
        (hmm, {"collapse": True}, "'A' cannot be collapsed: the members of 'z' depend on one another"),
        (learned, {"collapse": True}, "prior depends on the unknown 'a'"),
        (gaussians(), {"collapse": ["mu"]}, "'mu' cannot be collapsed: only a variable whose conditional is a Dir"),
        (gaussians(), {"collapse": ["x"]}, "takes latent variables"),
        (gaussians(), {"collapse": "pi"}, "takes True or a list"),
        (gaussians(), {"collapse": True, "method": "svi"}, "goes with method='vb'"),
    ]:
        with pytest.raises(ppl.ModelError, match=message):
            model.fit({"x": [0.0, 1.0, 2.0]}, **options)
