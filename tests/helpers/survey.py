"""Any program, by any method, gives a fit that can be verified or else a `ppl.Error`.

cd tests && python -m helpers.survey 2000        # the seeds from 0 to 1999
cd tests && python -m helpers.survey --show 17   # one program, and its traceback
"""

import argparse
import pickle
import traceback
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from helpers.properties import DRAWS, Trial, log_ratios
from helpers.random_language import LanguageWriter
from helpers.random_models import random_model
from helpers.twin import Twin

import ppl
from ppl.conjugacy.bounds.links import QUADRATURE

SAMPLING, ASCENT = {"draws": 150, "warmup": 50, "chains": 1}, {"max_sweeps": 150}
# What a fit that is called converged may still gain, in nats. Stochastic steps stop sooner.
MOST_GAIN = {"svi": 1.0}


def program(seed):
    return random_model(seed, 1 + seed % 4, LanguageWriter)


def examine(subject):
    """The outcome, in a word. Anything else that happens raises."""
    model, is_sampled = subject.declare(ppl), subject.options["method"] == "gibbs"
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", UserWarning)
        try:
            fit = model.fit(subject.data, **subject.options, **(SAMPLING if is_sampled else ASCENT), threads=1)
        except ppl.Error as error:
            return type(error).__name__
        reads_without_nan(fit)
        survives_saving(fit)
        if is_sampled:
            if fit.converged or not any(u.is_flat for u in fit.solution.problem.analysis.joint.unknowns.values()):
                draws_are_in_balance(subject, fit)
            return "sampled"
        is_deflated = bool(fit.solution.problem.analysis.choices.deflated)  # its factor has no density to compare
        if not is_deflated and (fit.converged or not is_finer_than_draws(fit)):
            bound_holds(subject, fit)
        if fit.converged and fit.elbo is not None:
            stays_put(model, subject.data, subject.options, fit)
    return "converged" if fit.converged else "not converged"


def _unknowns(fit):
    return [variable.name for variable in fit.posterior.graph.of_kind("latent", "param")]


def is_finer_than_draws(fit):
    """On the way to an infinite bound, a spread may fall below the last digit of its mean. No draw can check that."""
    reals = (u.name for u in fit.solution.problem.analysis.joint.unknowns.values() if u.is_real and not u.is_point)
    marginals = (factor.marginal(name) for name in reals for factor in fit.posterior.factors if name in factor.names)
    return any(np.any((each.var() > 0) & (each.var() < (1e-16 * each.mean()) ** 2)) for each in marginals)


def reads_without_nan(fit):
    for name in _unknowns(fit):
        with suppress(ppl.Error):
            assert not np.isnan(fit[name].mean).any(), f"the mean of {name!r} is NaN"
    for name, unknown in fit.solution.problem.analysis.joint.unknowns.items():
        if unknown.is_drawn or not unknown.is_point:
            with suppress(ppl.Error):
                assert (fit[name].var >= 0).all(), f"the variance of {name!r} is NaN or negative"
    assert str(fit.summary()) and str(fit.derivation)


def survives_saving(fit):
    again = pickle.loads(pickle.dumps(fit))
    for name in fit.solution.problem.analysis.joint.unknowns.keys() & _unknowns(fit):
        with suppress(ppl.Error):
            np.testing.assert_allclose(again[name].mean, fit[name].mean, rtol=1e-9, atol=1e-12)


@np.errstate(all="ignore")
def bound_holds(subject, fit):
    """It is the mean of log p - log q by SciPy's densities, or under that where a rewrite gave something up."""
    trial = Trial(subject, fit)
    bound, ratios = trial.interpreter.bound(trial.q), log_ratios(trial)
    for last in fit.solution.history[-1:]:  # the blocks' own ELBO, which refinement leaves alone
        assert last == pytest.approx(bound, rel=1e-7, abs=1e-7), "the code and the algebra differ"
    slack = 5 * ratios.std() / DRAWS**0.5 + 0.05 + 1e-6 * abs(bound)
    assert bound <= ratios.mean() + slack, f"the bound {bound} is above {ratios.mean()} ± {slack}"
    if all(each.rule == QUADRATURE for each in trial.problem.analysis.bounds):
        assert bound >= ratios.mean() - slack, f"the bound {bound} is below {ratios.mean()} ± {slack}"


def stays_put(model, data, options, fit):
    method = options.get("method")
    options = options | ({"method": "vb"} if method == "svi" else {})
    gain = model.fit(data, **options, init=fit, max_sweeps=20, tol=0, threads=1).elbo - fit.elbo
    noise = 0.1 if fit.solution.refinement else 0.0  # its ELBO is a Monte Carlo estimate
    assert gain < MOST_GAIN.get(method, 0.02) + noise, f"it is called converged, but then gains {gain}"


@np.errstate(all="ignore")
def draws_are_in_balance(subject, fit):
    """Under the posterior, a move of one variable would be accepted by Metropolis as often as the opposite move."""
    if subject.world.weights:  # each repeat of a member has latents of its own, of which a draw shows one
        return
    try:
        draws = fit.sample(SAMPLING["draws"])
    except ppl.Error:
        return
    graph, rng = fit.posterior.graph, np.random.default_rng(0)
    values = {name: array[None] for name, array in subject.world.arrays.items()}
    for name in (variable.name for variable in graph.of_kind("latent", "observed")):
        if name not in values or np.isnan(values[name]).any():
            values[name] = _as_numbers(draws[name], fit, graph[name].ranges_over)

    def log_joint(changes):
        subject.declare(twin := Twin(subject.world, values | changes))
        return sum(score.array.reshape(len(score.array), -1).sum(1) for score in twin.scores.values())

    here = log_joint({})
    relabelled = {graph.plates[plate].members for plate in fit.solution.sample.relabelled}
    for variable in graph.of_kind("latent"):
        plates = filter(None, [variable.ranges_over, *(axis.plate for axis in variable.axes)])
        if any(graph.plates[plate].members in relabelled for plate in plates):  # held to one labelling on purpose
            continue
        if moves := _moves(values[variable.name], variable, subject.world.sizes, rng):
            up, down = (
                counts * np.exp(np.minimum(0, log_joint({variable.name: moved}) + jacobian - here))
                for moved, jacobian, counts in moves
            )
            flow = (up - down)[np.isfinite(up - down)]
            assert len(flow) > len(here) / 2, f"the draws of {variable.name!r} have no density"
            assert abs(flow.mean()) < 6 * flow.std() / len(flow) ** 0.5 + 0.1, (
                f"{variable.name!r} drifts: {flow.mean()}"
            )


def _as_numbers(draws, fit, plate):
    if plate is None:
        return np.asarray(draws, float)
    return (np.asarray(draws)[..., None] == fit.coords[plate]).argmax(-1).astype(float)


def _moves(x, variable, sizes, rng):
    """A move of one entry and its opposite: the values, the log Jacobian, and the draws for which each counts."""
    support, entry = variable.distribution.support, (slice(None), *(rng.integers(size) for size in x.shape[1:]))
    if support.rank == 2 or support.high < np.inf and not support.discrete:
        return None

    def put(value):
        moved = x.copy()
        moved[entry] = value
        return moved

    if support.discrete:
        states = sizes[variable.ranges_over] if variable.ranges_over else 2
        return states > 1 and [(put(1 - state), 0.0, x[entry] == state) for state in (0, 1)]
    if support.low < 0:
        return [(put(x[entry] + sign * x[entry].std()), 0.0, 1) for sign in (1, -1)]
    step = np.log(x[entry]).std()
    return [(put(x[entry] * np.exp(sign * step)), sign * step, 1) for sign in (1, -1)]


def tally(check, cases):
    """Print each failure and the count of each outcome, and exit."""
    outcomes = Counter()
    for case in cases:
        try:
            outcomes[check(case)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(case, traceback.format_exception_only(error)[0].strip(), flush=True)
    print(dict(outcomes))
    raise SystemExit("FAILED" in outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("number", type=int, help="how many programs to run")
    parser.add_argument("--show", action="store_true", help="take the number as the seed of one program")
    given = parser.parse_args()
    if given.show:
        print(program(given.number))
        print(examine(program(given.number)))
    else:
        tally(lambda seed: examine(program(seed)), range(given.number))
