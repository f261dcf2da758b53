"""Judging whether chains have mixed, and saying why not."""

from __future__ import annotations

import numpy as np

from ppl.blocks.base.sample import LOG_JOINT, Sample
from ppl.conjugacy.analysis import Analysis
from ppl.errors import listed
from ppl.numerics.diagnostics import FEWEST_DRAWS, r_hat

MOST_R_HAT, LEAST_EFFECTIVE = 1.05, 100
# Chains that differ by this much are in different places, and not merely slow.
APART = 1.2


def complaint(sample: Sample, analysis: Analysis) -> str | None:
    """A row's own selector is not judged: its rare changes would raise false alarms, and the rest shows its effect."""
    if sample.length < FEWEST_DRAWS:
        return f"With {sample.length} draws a chain, there is no telling whether the chains have mixed. Raise `draws=`."
    unknowns = analysis.joint.unknowns.values()
    judged = [u for u in unknowns if not (u.is_selector and u.axes)] or list(unknowns)
    worst = {u.name: np.fmax.reduce(sample.diagnostics[u.name][0], initial=1.0) for u in judged}
    least = {u.name: np.fmin.reduce(sample.diagnostics[u.name][1], initial=np.inf) for u in judged}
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
