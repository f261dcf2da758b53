"""An oracle for each call on a fit, over random additive models.

cd tests && python -m helpers.oracles 1000        # the seeds from 0 to 999
cd tests && python -m helpers.oracles --show 17   # one model, and its tracebacks
"""

import argparse
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from helpers.additive_models import AHEAD, additive
from numpy.testing import assert_allclose

import ppl

# By the accuracy that a posterior claims: how far its mean may be out, in true sds, and its sd, in logs.
CLAIMS = {"exact": 1e-4, "refined": 0.25, "sampled": 0.3}

GIBBS = {"method": "gibbs", "draws": 300, "warmup": 100, "chains": 2}
METHODS = [{}, {}, {}, {}, {}, {}, {"refine": False}, {"method": "ep"}, {"method": "em"}, {"method": "svi"}, GIBBS]


class Inapplicable(Exception):
    """The model has nothing that a check is about."""


def require(holds):
    if not holds:
        raise Inapplicable


class Trial:
    """A fit of a random model's old rows."""

    def __init__(self, seed, further=False):
        self.case, self.options = additive(seed, further), METHODS[seed % len(METHODS)] if further else {}
        self.model, self.rng = self.case.declare(), np.random.default_rng(seed)
        self.fit = self.fitted(self.case.old)
        if self.case.scale == "param":
            self.case.fitted_scale = float(self.fit["scale"].mean)

    def fitted(self, *tables):
        return self.model.fit(self.case.given(pd.concat(tables)), **self.options)

    @cached_property
    def truth(self):
        return self.case.truth(self.case.old)

    @cached_property
    def claim(self):
        """The tolerance of the least accurate unknown, if all claim one."""
        names = [variable.name for variable in self.fit.posterior.graph.of_kind("latent")]
        claims = [CLAIMS.get(self.fit[name].accuracy) for name in names]
        # Beside an uncertain scale or under a link, the predictions of an exact fit may be read from draws.
        is_drawn = self.case.scale in ("sd", "precision") or self.case.likelihood != "normal"
        least = 0.06 if is_drawn else CLAIMS["exact"]
        return None if None in claims or not self.fit.converged else max([least, *claims])

    @property
    def is_closed(self):
        """Whether every answer has a closed form."""
        return self.claim == CLAIMS["exact"]

    @cached_property
    def members(self):
        """The new rows of each member, in the order of the scores."""
        new = self.case.new
        if self.case.layout == "rows":
            return [new.iloc[[row]] for row in range(len(new))]
        return [rows for _, rows in new.groupby("s")]

    def by_row(self, posterior, table):
        """The means and sds of y, in the order of a table's rows."""
        moments = np.array([posterior.mean, posterior.sd])
        if self.case.likelihood == "ordinal":
            mean = moments[0] @ [0, 1, 2]
            moments = np.array([mean, np.sqrt(np.maximum(moments[0] @ [0, 1, 4] - mean**2, 0))])
        moments = moments.reshape(2, -1)
        if self.case.layout != "crossed":
            return moments
        return moments[:, np.argsort(np.lexsort([table.t, table.s]))]

    def assert_true(self, moments, truth, rows):
        require(self.claim and truth.error < 0.04)
        mean, sd, within = truth.mean[rows], np.sqrt(truth.var[rows]), self.claim + 5 * truth.error
        assert_allclose((moments[0] - mean) / sd, 0, atol=within, err_msg="means, in true sds")
        # The spread of a count under a log link is set by a tail that few draws reach.
        if self.case.likelihood != "poisson":
            assert_allclose(np.log(moments[1] / sd), 0, atol=within, err_msg="logs of sds")


def elbo_is_the_evidence_or_below_it(trial):
    require(trial.fit.elbo is not None and trial.options.get("method") != "em" and trial.truth.error < 0.1)
    gap, noise = trial.truth.log_evidence - trial.fit.elbo, 5 * trial.truth.error + 1e-3
    assert gap > -noise - (0 if trial.fit.exact else 0.03), f"the ELBO is {-gap} too high"
    assert not trial.fit.exact or gap < noise, f"called exact, but {gap} short"


def a_slope_is_as_accurate_as_it_claims(trial):
    require(trial.case.has_slope)
    trial.assert_true([trial.fit["b"].mean, trial.fit["b"].sd], trial.truth, -1)


def gaps_are_predicted(trial):
    gaps = trial.case.old.y.isna().to_numpy()
    require(gaps.any())
    trial.assert_true(trial.by_row(trial.fit["y"], trial.case.old)[:, gaps], trial.truth, np.flatnonzero(gaps))


def new_rows_are_predicted(trial):
    case = trial.case
    moments = trial.by_row(trial.fit.predict("y", case.given(case.new)), case.new)
    assert np.isfinite(moments[0]).all()
    require(trial.claim)
    trial.assert_true(moments, case.truth(case.old, case.new.assign(y=np.nan)), slice(len(case.old), -1))


def _forecast(trial, fit, future):
    inputs = trial.case.given(future, y=False) if trial.case.inputs else None
    return trial.by_row(fit.predict("y", inputs, ahead=AHEAD), future)


def a_forecast_is_true(trial):
    case = trial.case
    require(case.has_chain)
    moments = _forecast(trial, trial.fit, case.future)
    require(trial.claim)
    trial.assert_true(moments, case.truth(case.old, case.future), slice(len(case.old), -1))


def a_forecast_is_a_fit_padded_with_gaps(trial):
    case = trial.case
    # With selectors, q has several optima, and the two fits need not find the same one.
    require(case.has_chain and trial.fit.converged and (trial.fit.exact or {"coin", "markov"}.isdisjoint(case.terms)))
    padded = trial.fitted(case.old, case.future)
    expected = trial.by_row(padded["y"], pd.concat([case.old, case.future]))[:, len(case.old) :]
    within, found = 2 * trial.claim if trial.fit.exact else 0.25, _forecast(trial, trial.fit, case.future)
    within += 0.01 * (case.scale == "param")  # two ascents stop at slightly different values
    assert_allclose((found[0] - expected[0]) / expected[1], 0, atol=within, err_msg="means, in sds")
    # A forecast gives a new group its prior, where a fit by EM gives it a point.
    if case.likelihood != "poisson" and trial.options.get("method") != "em":
        assert_allclose(found[1], expected[1], rtol=within, err_msg="sds")
    if padded.elbo is not None and padded.exact == trial.fit.exact and trial.options.get("method") != "em":
        assert_allclose(padded.elbo, trial.fit.elbo, atol=within, err_msg="ELBOs")


def a_score_is_a_ratio_of_evidences(trial):
    case = trial.case
    scores = np.ravel(trial.fit.log_predictive(case.given(case.new)))
    assert np.isfinite(scores).all() and len(scores) == len(trial.members)
    require(trial.claim)
    truths = [case.truth(case.old, member) for member in trial.members]
    error = max(truth.error for truth in truths)
    require(error < 0.05)
    expected = np.array([truth.log_evidence for truth in truths]) - trial.truth.log_evidence
    # An average over draws may be left with a standard error of 0.05.
    assert_allclose(scores, expected, atol=(trial.claim if trial.is_closed else max(trial.claim, 0.15)) + 5 * error)


def a_member_scores_the_same_alone(trial):
    case, fit = trial.case, trial.fit
    require(len(trial.members) > 1)
    alone = [fit.log_predictive(case.given(member))[0] for member in trial.members]
    assert_allclose(fit.log_predictive(case.given(case.new)), alone, atol=1e-4 if trial.is_closed else 0.05)


def an_update_of_an_exact_fit_is_true(trial):
    case = trial.case
    require(trial.fit.exact)
    later, truth = trial.fit.update(case.given(case.new)), case.truth(case.old, case.new)
    require(later.exact)
    assert_allclose(later.elbo, truth.log_evidence, atol=1e-4 + 5 * truth.error)
    if case.has_slope:
        trial.assert_true([later["b"].mean, later["b"].sd], truth, -1)


def _shuffled(trial, table):
    """In another order, but for the steps of a chain that only their order tells."""
    order = table.iloc[trial.rng.permutation(len(table))]
    return order.sort_values("t", kind="stable") if trial.case.layout in ("series", "ragged") else order


def _frames(fit):
    """The posterior of each unknown whose members have labels, by those."""
    names = [name for name in ("a", "b", "u", "v", "level", "room") if name in fit.posterior.graph.variables]
    frames = (fit[name].to_frame() for name in names)
    return [each.sort_values(list(each.columns[:-4])).iloc[:, -4:-2].to_numpy() for each in frames]


def new_rows_may_come_in_any_order(trial):
    case, fit = trial.case, trial.fit
    other, within = _shuffled(trial, case.new), 1e-6 if trial.is_closed else 0.2
    first, second = (trial.by_row(fit.predict("y", case.given(table)), table) for table in (case.new, other))
    assert_allclose((second[0] - first[0, other.index]) / second[1], 0, atol=within, err_msg="predict")
    for call in (fit.infer, fit.update):
        first, second = (call(case.given(table)) for table in (case.new, other))
        for ours, theirs in zip(_frames(first), _frames(second), strict=True):
            assert_allclose(ours, theirs, atol=within, err_msg=call.__name__)


def labels_and_repeats_change_nothing(trial):
    """The members are given twice, once under other labels, and groups that the fit never saw are renamed."""
    case, fit = trial.case, trial.fit
    require(case.layout != "series")
    again = case.new.assign(s="other " + case.new.s, g=case.new.g.where(case.new.g.isin(case.old.g), "unheard of"))
    both = pd.concat([case.new, again])
    mean, sd = trial.by_row(fit.predict("y", case.given(both)), both).reshape(2, 2, -1)
    assert_allclose((mean[1] - mean[0]) / sd[0], 0, atol=1e-6 if trial.is_closed else 0.2)


def a_saved_fit_answers_the_same(trial):
    case, fit, new = trial.case, trial.fit, trial.case.given(trial.case.new)
    for data in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            fit.save(path := Path(folder) / "fit.ppl", data=data)
            loaded = ppl.load(path)
            with zipfile.ZipFile(path) as archive:
                document = archive.read("fit.json")
        assert data or b'"left"' not in document
        ours, theirs = (each.predict("y", new) for each in (loaded, fit))
        assert_allclose((ours.mean - theirs.mean) / theirs.sd, 0, atol=1e-6 if data or trial.is_closed else 0.2)
        if trial.is_closed:
            assert_allclose(ours.sd, theirs.sd, rtol=1e-6)
            assert_allclose(loaded.log_predictive(new), fit.log_predictive(new), atol=1e-6)
        if case.has_chain:
            ours, theirs = (_forecast(trial, each, case.future) for each in (loaded, fit))
            assert_allclose((ours[0] - theirs[0]) / theirs[1], 0, atol=1e-6 if data or trial.is_closed else 0.2)
            assert not trial.is_closed or np.allclose(ours[1], theirs[1], rtol=1e-6)


def a_weight_is_a_repeat(trial):
    case, counts = trial.case, np.arange(len(trial.case.old)) % 2 + 1
    require(case.layout == "rows" and case.has_slope and trial.claim and {"row", "coin"}.isdisjoint(case.terms))
    weighted = trial.model.fit(case.given(case.old), weights={"n": counts}, **trial.options)
    repeated = trial.fitted(case.old.loc[case.old.index.repeat(counts)])
    assert_allclose(*([each["b"].mean, each["b"].sd] for each in (weighted, repeated)), atol=trial.claim)


def partitions_change_nothing(trial):
    import dask.dataframe as dd

    case, options = trial.case, {"refine": False, "max_sweeps": 4, "tol": 0}
    require(case.layout == "rows" and not trial.options)
    table = case.given(case.old)
    ours, theirs = (trial.model.fit(data, **options) for data in (dd.from_pandas(table, 2), table))
    assert_allclose(ours.elbo, theirs.elbo, atol=1e-6 if theirs.exact else 0.05)


def the_reports_can_be_made(trial):
    assert "nan" not in repr(trial.fit.summary()).lower() or trial.case.scale == "param" or trial.options
    if trial.claim:
        exported = trial.fit.to_arviz(draws=5)
        assert np.isfinite(exported.log_likelihood["y"]).all()
        assert exported.log_likelihood["y"][0, 0].size == trial.case.old.y.count()


CHECKS = [
    elbo_is_the_evidence_or_below_it,
    a_slope_is_as_accurate_as_it_claims,
    gaps_are_predicted,
    new_rows_are_predicted,
    a_forecast_is_true,
    a_forecast_is_a_fit_padded_with_gaps,
    a_score_is_a_ratio_of_evidences,
    a_member_scores_the_same_alone,
    an_update_of_an_exact_fit_is_true,
    new_rows_may_come_in_any_order,
    labels_and_repeats_change_nothing,
    a_saved_fit_answers_the_same,
    a_weight_is_a_repeat,
    partitions_change_nothing,
    the_reports_can_be_made,
]


def outcomes(seed, further=False, most=None):
    """For the fit and each check: "passed", "inapplicable", or the error. It stops once `most` checks have applied."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        try:
            trial = Trial(seed, further)
        except Exception as error:
            return {"fit": error}
        found, first = {}, seed % len(CHECKS)
        for check in CHECKS[first:] + CHECKS[:first]:
            if sum(outcome != "inapplicable" for outcome in found.values()) != most:
                found[check.__name__] = _outcome(check, trial)
        return {"fit": "passed"} | found


def _outcome(check, trial):
    try:
        check(trial)
    except Inapplicable:
        return "inapplicable"
    except Exception as error:
        return error
    return "passed"


def is_documented(error):
    """Whether it is a refusal that the manual lists."""
    refusals = ("`update` cannot", "An update ", "method=", "Gibbs sampling draws", "collapsed to 0", "cannot be cut")
    return isinstance(error, ppl.Error) and any(words in str(error) for words in (*refusals, "no row of the fit was"))


def word(outcome):
    return outcome if isinstance(outcome, str) else "refused" if is_documented(outcome) else "FAILED"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--most", type=int, help="how many of the checks that apply to run on each model, by turns")
    parser.add_argument("--further", action="store_true", help="with more likelihoods, lags and methods")
    parser.add_argument("--show", action="store_true")
    arguments, counts = parser.parse_args(), Counter()
    if arguments.show:
        print(additive(arguments.count, arguments.further))
    for seed in [arguments.count] if arguments.show else range(arguments.start, arguments.start + arguments.count):
        for name, outcome in outcomes(seed, arguments.further, arguments.most).items():
            counts[name, word(outcome)] += 1
            if isinstance(outcome, Exception) and arguments.show:
                print(name, *traceback.format_exception(outcome))
            elif word(outcome) == "FAILED":
                print(seed, name, " ".join(repr(outcome).replace(r"\n", " ").split())[:330], flush=True)
    print(pd.Series(counts).unstack(fill_value=0).to_string())
