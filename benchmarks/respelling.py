"""Each example with other names, another order and equal algebra: its code and its speed should stay the same."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ppl
from benchmarks import inputs
from benchmarks.report import Row, within
from benchmarks.timing import time_sweeps
from ppl.examples import gmm, lda, mf

SWEEPS, REPEATS = 10, 3


def respelled_lda() -> ppl.Model:
    with ppl.Model() as model:
        text, term, theme = ppl.Plate("text"), ppl.Plate("term"), ppl.Plate("theme", 20)
        with text:
            blend = ppl.Dirichlet("blend", 2 / 20, over=theme)
        with ppl.Plate("position", within=text) as position:
            choice = ppl.Categorical("choice", p=blend, over=theme)
        with theme:
            usage = ppl.Dirichlet("usage", concentration=0.01, over=term)
        with position:
            ppl.Categorical("w", ppl.Deterministic("chosen", usage[choice]), over=term, observed=True)
    return model


def respelled_gmm() -> ppl.Model:
    with ppl.Model() as model:
        group, column, row = ppl.Plate("group", 6), ppl.Plate("column"), ppl.Plate("row")
        with group:
            tightness = ppl.Wishart("tightness", 1 + column.size, scale=1, over=column)
            centre = ppl.MvNormal("centre", 0, precision=tightness / 100)
        share = ppl.Dirichlet("share", 0.01, over=group)
        with row:
            label = ppl.Categorical("label", share)
            ppl.MvNormal("x", 2 * centre[label] / 2, precision=tightness[label], over=column, observed=True)
    return model


def respelled_mf() -> ppl.Model:
    def vague(name: str) -> ppl.Expression:
        return ppl.Gamma(name, shape=1e-3, rate=1e-3)

    with ppl.Model() as model:
        trait, film, viewer = ppl.Plate("trait", 10), ppl.Plate("film"), ppl.Plate("viewer")
        noise, level = vague("noise"), ppl.Normal("level", 0, variance=1e6)
        factors, offsets = {}, {}
        for plate in (film, viewer):
            with trait:
                weight, centre = vague(f"{plate.name}_weight"), ppl.Normal(f"{plate.name}_centre", 0, precision=1)
                with plate:
                    factors[plate] = ppl.Normal(f"{plate.name}_traits", centre, variance=1 / weight)
            tightness = vague(f"{plate.name}_tightness")
            with plate:
                offsets[plate] = ppl.Normal(f"{plate.name}_offset", 0, sd=tightness**-0.5)
        with ppl.Plate("vote"):
            what, who = ppl.Index("item", film), ppl.Index("user", viewer)
            match = ppl.sum(factors[film][what] * factors[viewer][who], over=trait)
            mean = match + offsets[film][what] + level + offsets[viewer][who]
            ppl.Normal("rating", mean, variance=1 / noise, observed=True)
    return model


def operations(source: str) -> Counter[str]:
    """How often code has each kind of call, operator and loop, whatever its names and their order."""
    kinds = (ast.Call, ast.operator, ast.For, ast.While, ast.FunctionDef)
    return Counter(type(node).__name__ for node in ast.walk(ast.parse(source)) if isinstance(node, kinds))


def compare(name: str, original: ppl.Model, respelled: ppl.Model, data: Any) -> Row:
    runs = [[time_sweeps(model, data, SWEEPS) for model in (original, respelled)] for _ in range(REPEATS)]
    before, after = (min(seconds for seconds, _ in column) for column in zip(*runs, strict=True))
    fits = [fit for _, fit in runs[0]]
    first, second = (operations(fit.derivation.source()) for fit in fits)
    changed = ((first - second) + (second - first)).total()
    quality = f"{changed} of {first.total()} operations differ; bound {fits[1].elbo:.6g}, example {fits[0].elbo:.6g}"
    row = within(f"Respelled sweep, {name}", 1000 * after, 1000 * before, unit="ms", slack=0.2, quality=quality)
    return replace(row, met=row.met and not changed)


def rows(folder: Path) -> Iterator[Row]:
    yield compare("lda", lda.model(), respelled_lda(), {"w": inputs.corpus(folder, "ap")})
    yield compare("gmm", gmm.model(), respelled_gmm(), {"x": inputs.clusters(200_000, 8, 6)[0]})
    yield compare("mf", mf.model(), respelled_mf(), inputs.ratings(folder, "movietweetings100k"))
