"""Judging whether chains have mixed, and saying why not."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from ppl.blocks.base.sample import LOG_JOINT, Sample
from ppl.conjugacy.analysis import Analysis
from ppl.errors import listed
from ppl.numerics.arrays import Array
from ppl.numerics.diagnostics import FEWEST_DRAWS, effective_size, r_hat

MOST_R_HAT, LEAST_EFFECTIVE = 1.05, 100
# Chains that differ by this much are in different places, and not merely slow.
APART = 1.2
# A selector sticks if the shares of a state in two chains, each of at least so many draws, differ by this much.
FEWEST_TO_STICK, STUCK = 50, 0.9
# So many entries that look worst in each way get the full diagnostics. The screening takes so many numbers at a time.
SUSPECTS, CHUNK = 16, 2**18
# The chance that a thinned variable which has mixed is said not to have.
FALSE_ALARMS = 1e-3


def complaint(sample: Sample, analysis: Analysis) -> str | None:
    """Return why the chains cannot be trusted, or `None` if every entry of every variable has mixed."""
    if sample.length < FEWEST_DRAWS:
        return f"With {sample.length} draws a chain, there is no telling whether the chains have mixed. Raise `draws=`."
    unknowns = analysis.joint.unknowns.values()
    # The rare changes of a member's own selector would raise false alarms, so it is judged only if it sticks.
    has_others = not all(u.is_selector and u.axes for u in unknowns)
    judged = [u for u in unknowns if not (has_others and u.is_selector and u.axes) or _sticks(sample, u.name)]
    if unseen := [u.name for u in judged if len(sample.steps([u.name])) < FEWEST_DRAWS]:
        return f"Too few draws of {listed(unseen)} fit in memory to tell whether all of its entries have mixed."
    found = {u.name: _worst_diagnostics(sample, u.name) for u in judged}
    worst, least = ({name: pair[n] for name, pair in found.items()} for n in range(2))
    of_joint = float(np.fmax(r_hat(sample.arrays[LOG_JOINT]), 1.0))
    poor = [name for name in worst if worst[name] > MOST_R_HAT or least[name] < LEAST_EFFECTIVE]
    if not poor and of_joint <= MOST_R_HAT:
        return None
    what = (
        f"The chains have not mixed for {listed(poor) if poor else 'the log joint'}: R-hat reaches "
        f"{max(of_joint, *worst.values()):.2f} (it should be under {MOST_R_HAT}), and the effective sample size "
        f"falls to {min(least.values()):,.0f} (it should be over {LEAST_EFFECTIVE})."
    )
    return f"{what} {_cause([name for name in poor if worst[name] > APART], of_joint, sample, analysis)}"


def _kept_draws(sample: Sample, name: str) -> Array:
    """Return the draws that were kept, as draws x chains x entries."""
    draws = sample.arrays[f"draws {name}"]
    return draws.reshape(len(draws), sample.chains, -1)


def _chunks(draws: Array) -> Iterator[Array]:
    step = max(1, CHUNK // (draws.shape[0] * draws.shape[1]))
    return (draws[..., start : start + step] for start in range(0, draws.shape[-1], step))


def _sticks(sample: Sample, name: str) -> bool:
    """Return whether some entry is nearly always in one state in one chain, and nearly never in another."""
    if len(draws := _kept_draws(sample, name)) < FEWEST_TO_STICK:
        return False
    return any((np.ptp((chunk == chunk[-1, :1]).mean(0), axis=0) > STUCK).any() for chunk in _chunks(draws))


def _worst_diagnostics(sample: Sample, name: str) -> tuple[float, float]:
    """Return the highest R-hat and the least effective size among a variable's entries.

    Ranks are too slow to take for every entry of a large variable. So moments screen them all, and those that look
    worst get the full diagnostics, as do the entries that were traced.
    """
    (r_hats, sizes), draws = sample.diagnostics[name], _kept_draws(sample, name)
    if draws.shape[-1] > len(r_hats) or (draws.size and f"var {name}" not in sample.arrays):
        signs = np.concatenate([_signs_of_poor_mixing(chunk) for chunk in _chunks(draws)], axis=1)
        suspects = draws[..., np.unique(np.argsort(-signs, axis=1)[:, :SUSPECTS])].astype(float)
        if name in sample.thinned:
            # Among many entries with few draws each, some R-hat is high by chance: this is its excess over that.
            halves, length = 2 * sample.chains, len(draws) // 2
            by_chance = special.fdtri(halves - 1, halves * (length - 1), 1 - FALSE_ALARMS / draws.shape[-1])
            r_hats = np.append(r_hats, np.sqrt(np.maximum(r_hat(suspects) ** 2 - (by_chance - 1) / length, 1)))
        else:
            r_hats, sizes = np.append(r_hats, r_hat(suspects)), np.append(sizes, effective_size(suspects))
    return float(np.fmax.reduce(r_hats, initial=1.0)), float(np.fmin.reduce(sizes, initial=np.inf))


def _signs_of_poor_mixing(draws: Array) -> Array:
    """Return, for each entry, how half chains differ in mean and in spread, and its autocorrelation at lag 1."""
    half = len(draws) // 2
    with np.errstate(all="ignore"):
        scores = draws - draws.mean((0, 1))
        scores /= np.sqrt(np.einsum("sce,sce->e", scores, scores) / (len(draws) * draws.shape[1]))
        halves = [part[: 2 * half].reshape(2, half, *draws.shape[1:]).mean(1) for part in (scores, np.abs(scores))]
        signs = [*(means.var((0, 1)) for means in halves), np.einsum("sce,sce->e", scores[1:], scores[:-1])]
    return np.nan_to_num(signs, nan=-np.inf)


def _cause(apart: list[str], of_joint: float, sample: Sample, analysis: Analysis) -> str:
    unknowns = analysis.joint.unknowns
    plates = {axis.plate for name in apart for axis in unknowns[name].axes}
    selected = {u.states for u in unknowns.values() if u.states and u.axes} - sample.relabelled.keys()
    if switched := sorted(plates & selected):
        return (
            f"This looks like label switching: chains give the components of {listed(switched)} different labels, so "
            f"the means of {listed(apart)} average unlike things. Read what does not depend on labels, such as "
            "fit.predict, or start every chain from one fit with `init=`."
        )
    if apart and of_joint <= MOST_R_HAT and _are_multiplied(apart, analysis):
        return (
            "The chains fit the data equally well, so they may differ only by the signs, order or rotation of factors "
            f"(label switching). The means of {listed(apart)} then average unlike things: read their product instead."
        )
    if of_joint > APART:
        return "Some chains fit the data better than others. Raise `warmup=`, or start from a fit with `init=`."
    return "Raise `draws=`."


def _are_multiplied(names: list[str], analysis: Analysis) -> bool:
    """Whether the log joint holds a product of the squares of two of them, as it does for factors."""
    for _, product in analysis.joint.products:
        if sum(sum(name in atom.names for atom in product.atoms) > 1 for name in names) > 1:
            return True
    return False
