"""What earlier rows say of some variables of a Gaussian factor, once its other variables are integrated out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from ppl.blocks.base.algebra import Site
from ppl.blocks.base.factor import Factor
from ppl.blocks.gaussian.factor import ENTROPY_OF_UNIT_NORMAL
from ppl.ir.statistics import DeviationOf, ProductOfDeviations, ValueOf
from ppl.numerics.arrays import Array


def restricted_site(site: Site, names: Sequence[str]) -> Site:
    """Return the site without the deviations of other variables."""
    return {
        key: coefficient
        for key, coefficient in site.items()
        if not isinstance(key, DeviationOf | ProductOfDeviations) or {*key.variables} <= {*names}
    }


def entries_for_each_member(factor: Factor, name: str) -> int:
    return factor.expect(ValueOf(name)).size // math.prod(factor.shape)


def marginalised_site(factor: Factor, names: Sequence[str], site: Site, prior: Site) -> tuple[Site, Array]:
    """Return the site of these variables, and the entropy of their marginal for each member.

    The means maximise over the variables that go, so the linear terms hold as they are. The quadratic ones become
    -1/2 the marginal's precision, less the share of it that the `prior` will go on giving.
    """
    own = {key: a for key, a in restricted_site(site, names).items() if not isinstance(key, ProductOfDeviations)}
    own |= {key: -a for key, a in restricted_site(prior, names).items() if isinstance(key, ProductOfDeviations)}
    if not names:
        return own, np.zeros(factor.shape)
    sizes = {name: entries_for_each_member(factor, name) for name in names}

    def between(x: str, y: str) -> Array:
        return factor.expect(ProductOfDeviations(x, y)).reshape(*factor.shape, sizes[x], sizes[y])

    covariance = np.block([[between(x, y) for y in names] for x in names])
    precision, ends = np.linalg.inv(covariance), np.cumsum([0, *sizes.values()])
    for i, j in combinations_with_replacement(range(len(names)), 2):
        key = ProductOfDeviations(names[i], names[j])
        entries = precision[..., ends[i] : ends[i + 1], ends[j] : ends[j + 1]].reshape(factor.expect(key).shape)
        own[key] = own.get(key, 0.0) - entries / (2 if i == j else 1)
    return own, ends[-1] * ENTROPY_OF_UNIT_NORMAL + np.linalg.slogdet(covariance)[1] / 2
