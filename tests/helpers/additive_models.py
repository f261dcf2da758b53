"""Random additive models on a long table, each with its true posterior, which is found without the library.

The predictor is a sum of Gaussian terms, and perhaps of a selector's pick. Given the selectors and one scale it is
normal, with a covariance that each term states for itself. Under normal noise the truth is therefore dense algebra,
enumeration and quadrature. Under a link it is importance sampling from the prior.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

import ppl

# The plates of the rows, and the columns that name their members.
LAYOUTS = {"rows": "n", "series": "t", "ragged": "s, t", "crossed": "s, t", "nested": "s, c, n"}
PLATES = {
    "rows": "n = ppl.Plate('n')",
    "series": "t = ppl.Plate('t')",
    "ragged": "s = ppl.Plate('s'); t = ppl.Plate('t', within=s)",
    "crossed": "s, t = ppl.Plate('s'), ppl.Plate('t')",
    "nested": "s = ppl.Plate('s'); c = ppl.Plate('c', within=s); n = ppl.Plate('n', within=c)",
}
KEYS = {"rows": [], "series": [], "ragged": ["s"], "crossed": ["s", "t"], "nested": ["s", "c"]}
# For an uncertain scale: its declaration, how an argument reads it, its prior, and the sd that a value of it gives.
SCALES = {
    "precision": ("ppl.Gamma('scale', 4.0, rate=2.0)", "precision=scale", stats.gamma(4, scale=0.5), -0.5),
    "sd": ("ppl.HalfNormal('scale', scale=1.0)", "sd=scale", stats.halfnorm(), 1.0),
    "param": ("ppl.Param('scale')", "sd=scale", None, 1.0),
}
# For each likelihood: its declaration, and SciPy's law given the predictor and the noise's sd.
LIKELIHOODS = {
    "normal": ("ppl.Normal('y', {}, {}, observed=True)", lambda eta, sd: stats.norm(eta, sd)),
    "poisson": ("ppl.Poisson('y', ppl.exp({}), observed=True)", lambda eta, sd: stats.poisson(np.exp(eta))),
    "logit": ("ppl.Bernoulli('y', logits={}, observed=True)", lambda eta, sd: stats.bernoulli(special.expit(eta))),
    "probit": ("ppl.Bernoulli('y', probit={}, observed=True)", lambda eta, sd: stats.bernoulli(special.ndtr(eta))),
}
FURTHER_LIKELIHOODS = {
    "censored": ("ppl.Normal('y', {}, {}, censored=ppl.Data('side'), observed=True)", LIKELIHOODS["normal"][1]),
    "student": ("ppl.StudentT('y', 6.0, {}, {}, observed=True)", lambda eta, sd: stats.t(6, eta, sd)),
    "ordinal": ("ppl.Ordinal('y', cuts, logits={}, over=grade, observed=True)", lambda eta, sd: Graded(eta)),
}
ALL_LIKELIHOODS = LIKELIHOODS | FURTHER_LIKELIHOODS
CUTS, CAP = [-0.5, 0.8], 0.6
SD, SLOPE_SD, STAY, PICK, AHEAD, DRAWS = 0.7, 0.8, 0.8, 1.5, 2, 10_000


class Graded:
    """The law of an ordinal outcome with the grades 0, 1 and 2, as much like one of SciPy's as is needed."""

    def __init__(self, eta):
        self.below = special.expit(np.subtract(CUTS, eta[..., None]))
        self.p = np.diff(self.below, prepend=0, append=1)

    def logpmf(self, y):
        return np.log((self.p * (y[:, None] == np.arange(3))).sum(-1))

    def stats(self):
        return self.p @ [0, 1, 2], self.p @ [0, 1, 4] - (self.p @ [0, 1, 2]) ** 2

    def rvs(self, random_state):
        return (random_state.random(self.p.shape[:-1])[..., None] > self.below).sum(-1)


def same(table, *columns):
    return np.all([table[name].to_numpy()[:, None] == table[name].to_numpy() for name in columns], 0)


@dataclass
class Truth:
    """A posterior. `mean` and `var` are over the rows, where y is a replicate, and then the slope b."""

    log_evidence: float
    mean: np.ndarray
    var: np.ndarray
    error: float = 0.0
    """The relative standard error of importance sampling."""


@dataclass
class Additive:
    """A model with three tables: the `old` rows to fit, `new` members, and the `future` steps of the old sequences."""

    seed: int
    layout: str
    terms: list
    likelihood: str
    scale: str | None
    scaled: str
    """The term, or the "noise", whose sd is uncertain."""
    pulls: tuple
    """The weight of each lag in the Gaussian chain."""
    fitted_scale: float = SD
    """The value of a scale that is a Param."""
    old: pd.DataFrame = field(init=False)
    new: pd.DataFrame = field(init=False)
    future: pd.DataFrame = field(init=False)

    def __str__(self):
        return f"{self.source}\n\nold:\n{self.old}\nnew:\n{self.new}"

    @property
    def has_chain(self):
        return not {"walk", "markov"}.isdisjoint(self.terms)

    @property
    def source(self):
        def sd(name):
            return SCALES[self.scale][1] if self.scale and name == self.scaled else f"sd={SD}"

        rows, push = f"with {LAYOUTS[self.layout]}:", " + 0.5 * b" * ("drift" in self.terms)
        lags = [f"lag{number}" for number in range(len(self.pulls))]
        pulled = " + ".join(f"{pull} * {lag}" for pull, lag in zip(self.pulls, lags, strict=True))
        step = f"lambda {', '.join(lags)}: ppl.Normal.dist({pulled}{push}, {sd('walk')})"
        stay = f"lambda prev: ppl.Bernoulli.dist({1 - STAY:.1f} + {2 * STAY - 1:.1f} * prev)"
        declared = {
            "intercept": (f"a = ppl.Normal('a', 0.0, {sd('intercept')})", "a"),
            "slope": ("", "b * x"),
            "drift": ("", ""),
            "g": (f"with ppl.Plate('g') as g: u = ppl.Normal('u', 0.0, {sd('g')})", "u[ppl.Index('g', g)]"),
            "h": (f"with ppl.Plate('h') as h: v = ppl.Normal('v', 0.0, {sd('h')})", "v[ppl.Index('h', h)] * x"),
            "s": (f"with s: level = ppl.Normal('level', 0.0, {sd('s')})", "level"),
            "c": (f"with s, c: room = ppl.Normal('room', 0.0, {sd('c')})", "room"),
            "row": (f"{rows} own = ppl.Normal('own', 0.0, {sd('row')})", "own"),
            "walk": (f"{rows} walk = ppl.Chain('walk', ppl.Normal.dist(0.0, sd=1.0), {step})", "walk"),
            "coin": (f"{rows} z = ppl.Bernoulli('z', 0.5)", f"{PICK} * z"),
            "markov": (f"{rows} z = ppl.Chain('z', ppl.Bernoulli.dist(0.5), {stay})", f"{PICK} * z"),
        }
        lines = [
            PLATES[self.layout],
            f"grade, cuts = ppl.Plate('grade', 3), ppl.Data('cuts', {CUTS}, over=ppl.Plate('cut', 2))"
            * (self.likelihood == "ordinal"),
            f"scale = {SCALES[self.scale][0]}" if self.scale else "",
            f"b = ppl.Normal('b', 0.0, sd={SLOPE_SD})" if self.has_slope else "",
            f"{rows} x = ppl.Data('x')" if "x" in self.inputs else "",
            *(declared[term][0] for term in self.terms),
        ]
        predictor = " + ".join(filter(None, (declared[term][1] for term in self.terms)))
        lines.append(f"{rows} {ALL_LIKELIHOODS[self.likelihood][0].format(predictor, sd('noise'))}")
        return "\n    ".join([f"with ppl.Model('Additive {self.seed}') as model:", *filter(None, lines)])

    @property
    def has_slope(self):
        return not {"slope", "drift"}.isdisjoint(self.terms)

    @property
    def inputs(self):
        used = {"x": not {"slope", "h"}.isdisjoint(self.terms), "side": self.likelihood == "censored"}
        return [name for name in ("x", "side", "g", "h") if used.get(name, name in self.terms)]

    def declare(self):
        exec(self.source, scope := {"ppl": ppl})
        return scope["model"]

    def given(self, table, y=True):
        """The columns that a user would have."""
        return table[[*KEYS[self.layout], *self.inputs, *["y"] * y]].reset_index(drop=True)

    def _covariances(self, table):
        """The predictor's and b's joint covariance, as a part that is known and one that the scale's square times."""
        x, t, size = table.x.to_numpy(), table.t.to_numpy(), len(table)
        # Each step of a chain is a weighted sum of its first values and of the shocks so far.
        order, weights = len(self.pulls), np.eye(t.max() + 1)
        for step in range(order, len(weights)):
            weights[step] += sum(pull * weights[step - 1 - lag] for lag, pull in enumerate(self.pulls))
        starts, shocks = weights[t, :order], weights[t, order:]
        shapes = {
            "intercept": np.ones((size, size)),
            "g": same(table, "g"),
            "h": same(table, "h") * np.outer(x, x),
            "s": same(table, "s"),
            "c": same(table, "s", "c"),
            "row": np.eye(size),
            "walk": same(table, "s") * (shocks @ shocks.T),
        }
        loads = np.r_[x * ("slope" in self.terms) + 0.5 * shocks.sum(1) * ("drift" in self.terms), 1]
        known, scaled = SLOPE_SD**2 * np.outer(loads, loads), np.zeros((size + 1, size + 1))
        known[:-1, :-1] += ("walk" in self.terms) * same(table, "s") * (starts @ starts.T)
        for term in (term for term in self.terms if term in shapes):
            is_scaled = self.scale and term == self.scaled
            (scaled if is_scaled else known)[:-1, :-1] += shapes[term] * (1 if is_scaled else SD**2)
        return known, scaled

    def _states(self, table):
        """Every joint state of the selectors, as its pick at each row, with its log probability."""
        if {"coin", "markov"}.isdisjoint(self.terms):
            return np.zeros((1, len(table))), np.zeros(1)
        z = np.array(list(itertools.product((0, 1), repeat=len(table))))
        logs = np.zeros(len(z))
        for rows in table.reset_index(drop=True).sort_values("t").groupby("s").groups.values():
            for before, row in itertools.pairwise(rows if "markov" in self.terms else ()):
                logs += np.log(np.where(z[:, before] == z[:, row], STAY, 1 - STAY))
        return PICK * z, logs - special.logsumexp(logs)

    def _sds(self):
        """The nodes of a quadrature over the uncertain sd, with the logs of their weights."""
        if self.scale in (None, "param"):
            return np.array([self.fitted_scale]), np.zeros(1)
        (*_, prior, power), values = SCALES[self.scale], np.exp(np.linspace(-9, 3, 80))
        logs = prior.logpdf(values) + np.log(values)
        return values**power, logs - special.logsumexp(logs)

    def _noise(self, sd):
        return sd if self.scale and self.scaled == "noise" else SD

    def draws(self, table, count):
        """Prior draws of the law of y at each row, and of b."""
        rng, (picks, logs), (sds, weights) = np.random.default_rng(self.seed), self._states(table), self._sds()
        sd = rng.choice(sds, (count, 1), p=np.exp(weights))
        known, scaled = (
            rng.multivariate_normal(np.zeros(len(each)), each, count, method="eigh", check_valid="ignore")
            for each in self._covariances(table)
        )
        joint = known + sd * scaled
        eta = joint[:, :-1] + picks[rng.choice(len(picks), count, p=np.exp(logs))]
        return ALL_LIKELIHOODS[self.likelihood][1](eta, self._noise(sd)), joint[:, -1:]

    def truth(self, *tables):
        table = pd.concat(tables, ignore_index=True)
        y = table.y.to_numpy()
        parts = self._gaussians(table, y) if self.likelihood == "normal" else self._weighted(table, y)
        logs, means, variances = parts
        weights = special.softmax(logs)
        mean, error = weights @ means, 0.0 if self.likelihood == "normal" else np.sqrt(weights @ weights)
        return Truth(special.logsumexp(logs), mean, weights @ (variances + (means - mean) ** 2), error)

    def _gaussians(self, table, y):
        (known, scaled), (picks, states), seen = self._covariances(table), self._states(table), np.isfinite(y)
        picks, parts, seen = np.c_[picks, np.zeros(len(picks))], [], np.flatnonzero(seen)
        for sd, weight in zip(*self._sds(), strict=True):
            cov, noise = known + sd**2 * scaled, self._noise(sd) ** 2
            inverse = np.linalg.inv(cov[np.ix_(seen, seen)] + noise * np.eye(len(seen)))
            residuals, gain = y[seen] - picks[:, seen], cov[:, seen] @ inverse
            logs = (np.linalg.slogdet(inverse / (2 * np.pi))[1] - ((residuals @ inverse) * residuals).sum(1)) / 2
            var = np.diag(cov - gain @ cov[seen]) + np.r_[np.full(len(y), noise), 0]
            parts.append((weight + states + logs, picks + residuals @ gain.T, np.broadcast_to(var, picks.shape)))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _weighted(self, table, y):
        law, b = self.draws(table, DRAWS)
        values = np.nan_to_num(y)
        logs = law.logpdf(values) if self.likelihood in ("censored", "student") else law.logpmf(values)
        logs = np.where(table.side, law.logsf(values), logs) if self.likelihood == "censored" else logs
        logs = np.where(np.isfinite(y), logs, 0.0).sum(1) - np.log(DRAWS)
        mean, var = law.stats()
        return logs, np.c_[mean, b], np.c_[var, 0 * b]


def _terms(layout, rng):
    chances = {"intercept": 0.6, "slope": 0.6, "g": 0.5, "h": 0.2, "row": 0.1, "coin": 0.1}
    chances |= {"s": 0.5} if "s" in KEYS[layout] else {}
    chances |= {"c": 0.7} if layout == "nested" else {}
    chances |= {"walk": 0.7, "markov": 0.2} if "t" in LAYOUTS[layout] else {}
    terms = [term for term, chance in chances.items() if rng.random() < chance] or ["intercept"]
    terms += ["walk"] * (layout == "series" and {"walk", "markov"}.isdisjoint(terms))
    terms += ["drift"] * ("walk" in terms and rng.random() < 0.3)
    return [term for term in terms if term != "coin" or "markov" not in terms]


def _rows(lengths, names, rng, groups):
    steps = [(name, t) for name, length in zip(names, lengths, strict=True) for t in range(length)]
    table = pd.DataFrame(steps, columns=["s", "t"])
    picks = {"g": groups, "h": [10, 20, 30][: len(groups) - 2], "c": ["left", "right"]}
    return table.assign(
        x=rng.normal(size=len(table)).round(2), **{k: rng.choice(v, len(table)) for k, v in picks.items()}
    )


def additive(seed, further=False):
    """With `further`, a model may also be censored, ordinal or heavy-tailed, and its chain may have two lags."""
    rng = np.random.default_rng([seed, 1] if further else seed)
    layout, likelihoods = str(rng.choice(list(LAYOUTS))), ["normal"] * 5 + list(LIKELIHOODS)
    terms, likelihood = _terms(layout, rng), str(rng.choice(likelihoods + list(FURTHER_LIKELIHOODS) * 3 * further))
    scalable = [term for term in terms if term in ("g", "h", "s", "c", "row", "walk")]
    scalable += ["noise"] * (likelihood in ("normal", "censored"))
    scale = rng.choice([None, None, None, *SCALES]) if scalable else None
    scaled, pulls = str(rng.choice(scalable or [""])), [(1.0,), (0.6,)] + [(0.5, 0.3)] * 2 * further
    case = Additive(seed, layout, terms, likelihood, scale, scaled, pulls[rng.integers(len(pulls))])
    lengths = {"rows": [6], "series": [6], "crossed": [3, 3]}.get(layout, [3, 1, 2])
    old = _rows(lengths, ["q", "p", "r"][: len(lengths)], rng, ["b", "a", "c"])
    lengths = {"rows": [3], "series": [3], "crossed": [3, 3]}.get(layout, [1, 2])
    new = _rows(lengths, ["z", "w"][: len(lengths)], rng, ["b", "a", "c", "A2", "e"])
    ends = old.groupby("s", sort=True).t.max() + 1
    future = _rows([AHEAD] * len(ends), ends.index, rng, ["b", "a", "c", "e"])
    case.future = future.assign(t=future.t + ends[future.s].to_numpy(), y=np.nan, side=0)
    for name, table in (("old", old), ("new", new)):
        y = case.draws(table, 1)[0].rvs(random_state=rng).ravel().round(2).astype(float)
        gaps = (rng.random(len(y)) < rng.choice([0, 0.3])) & (np.arange(len(y)) != rng.integers(len(y)))
        side = (likelihood == "censored") & (y > CAP) & ~gaps
        setattr(case, name, table.assign(y=np.where(gaps, np.nan, np.where(side, CAP, y)), side=1 * side))
    return case
