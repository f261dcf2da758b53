"""What must hold for any model and its data. Each check takes a `Trial`."""

from contextlib import suppress
from functools import reduce
from unittest import mock

import numpy as np
import pytest
from helpers.interpreter import Interpreter
from helpers.posterior import log_density
from helpers.twin import Tensor, Twin
from scipy import stats

import ppl
from ppl.blocks.base.factor import Improper
from ppl.blocks.gaussian.block import label
from ppl.codegen.emit.source import load, write_source
from ppl.codegen.plan.sweep import plan_sweep
from ppl.inference.run import running
from ppl.thresholds import thresholds

DRAWS = 600
LOCAL_STEPS = 2
LARGE_DATA_PATHS = {
    "least_tiled": 1,
    "tile_entries": 4,
    "thread_work": 8,
    "fewest_local_members": 1,
    "fewest_unbuilt_residuals": 1,
    "least_for_kernel": 1,
    "fewest_matrices_for_kernel": 1,
    "smallest_matrix_product": 1,
    "least_factorised": 1,
    "least_for_thin_product": 1,
    "rows_for_a_member": 0,
}


class Trial:
    """A fit that is stopped early, since at a fixed point many wrong updates would change nothing."""

    def __init__(self, subject, fit=None):
        self.subject, self.model = subject, subject.declare(ppl)
        self.fit = fit or self.model.fit(subject.data, **subject.options, max_sweeps=2, tol=0, refine=False)
        self.problem, self.q, self.elbo = self.fit.solution.problem, self.fit.factors, self.fit.elbo
        self.blocks, self.interpreter = self.problem.analysis.blocks, Interpreter(self.problem)
        self.rng = np.random.default_rng(0)

    def shaken(self):
        """Factors that are narrower than the best and off centre, even where one sweep solves the model."""
        shaken = {}
        for block in self.blocks:
            natural = {key: 1.3 * value for key, value in self.interpreter.natural(block, self.q).items()}
            pulls = {
                key: value + _noise(value.shape, self.rng) / 8
                for key, value in natural.items()
                if key[0] == "deviation"
            }
            shaken[block.name] = self.q[block.name].updated(natural | pulls)
        return shaken


def _noise(shape, rng):
    noise = rng.uniform(-1, 1, shape)
    return (noise + noise.swapaxes(-1, -2)) / 2 if len(shape) > 1 and shape[-1] == shape[-2] else noise


def log_ratios(trial):
    """log p - log q at draws from q."""
    world, problem = trial.subject.world, trial.problem
    draws = {name: x for factor in trial.q.values() for name, x in factor.draw(trial.rng, DRAWS).items()}
    gaps = {name: np.isnan(array) for name, array in world.arrays.items()}
    seen = {name: ~gaps[name] if name in gaps else np.zeros(x.shape[1:], bool) for name, x in draws.items()}
    values = {name: _filled(array, len(problem.graph[name].batch_axes))[None] for name, array in world.arrays.items()}
    values |= {name: np.where(seen[name], world.arrays.get(name, 0.0), x) for name, x in draws.items()}
    # A member on which no observation depends is no part of the bound.
    weights = {plate: problem.data.weights(plate) > 0 for plate in problem.analysis.joint.unused}
    weights = {plate: weights.get(plate, 1.0) * world.weights.get(plate, 1.0) for plate in {*weights, *world.weights}}
    twin = Twin(world, values)
    trial.subject.declare(twin)

    def total(score):
        plates = {plate for dim in score.dims for plate in twin.lineage(dim)} & weights.keys()
        weighted = reduce(lambda left, plate: left * Tensor(twin, weights[plate][None], (plate,)), plates, score)
        return weighted.array.reshape(len(weighted.array), -1).sum(1)

    ratios = np.zeros(DRAWS)
    for name, score in twin.scores.items():
        dropped = gaps[name].reshape(*score.array.shape[1:], -1).all(-1) if name not in draws else False
        ratios += total(Tensor(twin, np.where(dropped, 0.0, _where_needed(trial, name, score, draws)), score.dims))
    for block in (block for block in trial.blocks if not all(unknown.is_point for unknown in block.unknowns)):
        ratios -= total(
            Tensor(twin, log_density(trial.q[block.name], draws, seen), tuple(map(label, block.batch_axes)))
        )
    return ratios


def _where_needed(trial, name, score, draws):
    """A step that no observation depends on counts as a fixed normal or a fair choice, and so as no evidence."""
    if (needed := trial.problem.data.dataset.needed.get(name)) is None:
        return score.array
    unknown = trial.problem.analysis.joint.unknowns[name]
    if unknown.is_selector:
        standard = -np.log(trial.problem.data.size(unknown.states) if unknown.states else 2)
    elif not unknown.is_real and name in trial.q:  # its factor is the fixed distribution itself
        standard = log_density(trial.q[name], draws, {name: np.zeros(draws[name].shape[1:], bool)})
    else:
        standard = stats.norm.logpdf(draws[name], scale=(2 * np.pi) ** -0.5).reshape(DRAWS, *needed.shape, -1).sum(-1)
    return np.where(needed, score.array, standard)


def _filled(array, batch_axes):
    """A value that is wholly missing takes another's, so that it is in the support. Its score is dropped."""
    rows = array.reshape(-1, *array.shape[batch_axes:])
    gaps = np.isnan(rows).reshape(len(rows), -1).all(1)
    return rows[np.where(gaps, gaps.argmin(), np.arange(len(rows)))].reshape(array.shape)


def bound_matches_scipy(trial):
    """Where q is the posterior, p(data, x) / q(x) is the evidence at every x. Elsewhere its mean log is the bound."""
    ratios = log_ratios(trial)
    if trial.fit.exact and not any(u.is_point for block in trial.blocks for u in block.unknowns):
        np.testing.assert_allclose(ratios, trial.elbo, rtol=1e-8, atol=1e-7)
    else:
        # The constant allows for states of q too rare to have been drawn.
        assert ratios.mean() == pytest.approx(trial.elbo, abs=5 * ratios.std() / DRAWS**0.5 + 0.02)


@np.errstate(all="ignore")
def _gains_nearby(interpreter, block, q):
    """The bound after the block's update, and what its present factor and slightly tilted updates gain over that."""
    natural, bound = interpreter.natural(block, q), interpreter.bound_in(block, q)
    best, rivals = q[block.name].updated(natural), [q[block.name]]
    for step in (1e-3, -1e-3):
        rng = np.random.default_rng(0)
        for key, value in natural.items():
            tilted = value + step * (np.abs(value) + (key[0] in ("deviation", "p"))) * _noise(value.shape, rng)
            with suppress(Improper):  # A nearly singular precision may be tilted into no distribution at all.
                rivals.append(q[block.name].updated(natural | {key: tilted}))
    highest = bound(best)
    return highest, [bound(rival) - highest for rival in rivals]


def updates_are_optimal(trial):
    q = trial.shaken()
    for block in (block for block in trial.blocks if not block.split):
        highest, gains = _gains_nearby(trial.interpreter, block, q)
        assert np.max(gains) <= 1e-11 * (1 + abs(highest)), f"other factors for {block.name} gain {gains}"


def split_blocks_end_at_an_optimum(trial):
    """Their copies step at once, each as if the others stood still, so only the fixed point can be checked."""
    if any(block.split for block in trial.blocks):
        fit = trial.model.fit(trial.subject.data, **trial.subject.options, max_sweeps=500, tol=1e-10, refine=False)
        end = Trial(trial.subject, fit)
        for block in (block for block in end.blocks if block.split and fit.converged):
            _, gains = _gains_nearby(end.interpreter, block, end.q)
            assert np.max(gains) <= 1e-6, f"other factors for {block.name} gain {gains}"


def _assert_same(factors, expected, names):
    for name in names:
        for key, array in expected[name].arrays.items():
            pair = np.broadcast_arrays(factors[name].arrays[key], array)
            np.testing.assert_allclose(*pair, rtol=1e-7, atol=1e-8, err_msg=f"{name}: {key}")


@np.errstate(all="ignore")
def code_matches_interpreter(trial):
    """For the code that small data gets, and for the code that large data would."""
    problem, q, planned = trial.problem, trial.shaken(), None
    assert trial.interpreter.bound(trial.q) == pytest.approx(trial.elbo, rel=1e-9, abs=1e-9)
    for constants in ({}, LARGE_DATA_PATHS, LARGE_DATA_PATHS | {"least_tabulated": 1}):
        with running(problem, threads=1), thresholds.forced(**constants):
            plan = plan_sweep(problem.analysis)
            if "least_tabulated" in constants and (plan.naturals, plan.elbo) == planned:
                continue
            planned, module = (plan.naturals, plan.elbo), load(write_source(plan, problem.graph))
            factors, score = module.sweep(problem.data, module.prepare(problem.data), q, local_steps=LOCAL_STEPS)
        expected, bound = trial.interpreter.sweep(plan, q, LOCAL_STEPS)
        _assert_same(factors, expected, q.keys() - plan.transient.keys())
        np.testing.assert_allclose(score.elbo, bound, rtol=1e-9, atol=1e-9, err_msg=f"with {constants}")


@np.errstate(all="ignore")
def source_runs_by_hand(trial):
    """Word for word as its docstring says."""
    subject, scope = trial.subject, {}
    exec(trial.model.derive(subject.data, **subject.options).source(), scope)
    recipe = [line.strip() for line in scope["__doc__"].splitlines() if line.startswith("    ")]
    start = mock.Mock(start=lambda data: trial.model.start(data, **subject.options))
    exec("\n".join(recipe), scope := scope | {"model": start, "your_data": subject.data})
    with running(trial.problem):
        factors = trial.problem.completed(scope["score"].q)
    assert scope["score"].elbo == pytest.approx(trial.interpreter.bound(factors), rel=1e-9, abs=1e-9)


def bound_never_falls(trial):
    subject = trial.subject
    history = trial.model.fit(subject.data, **subject.options, max_sweeps=12, tol=0).history
    assert (np.diff(history) >= -1e-10 * (1 + np.abs(history[1:]))).all()


CHECKS = [
    bound_matches_scipy,
    updates_are_optimal,
    split_blocks_end_at_an_optimum,
    code_matches_interpreter,
    source_runs_by_hand,
    bound_never_falls,
]
