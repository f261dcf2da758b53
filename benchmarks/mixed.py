"""Maximum likelihood for crossed random effects, against R's lme4 (`Rscript` must find it)."""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.timing import time_fit

LME4 = """
suppressMessages(library(lme4))
data <- read.csv(commandArgs(TRUE)[1])
control <- lmerControl(calc.derivs = FALSE)
time <- system.time(fit <- lmer(y ~ service + (1 | s) + (1 | d) + (1 | dept), data, REML = FALSE, control = control))
cat(time[["elapsed"]], sprintf("%.4f", logLik(fit)))
"""


def random_intercepts(response: str, groups: Sequence[str], slopes: Sequence[str] = ()) -> ppl.Model:
    with ppl.Model(response) as model:
        mean, sigma = ppl.Param("intercept"), ppl.Param("sigma")
        weights, plates, effects = {name: ppl.Param(f"b_{name}") for name in slopes}, {}, {}
        for name in groups:
            sd = ppl.Param(f"sd_{name}")
            with ppl.Plate(name) as plates[name]:
                effects[name] = ppl.Normal(f"u_{name}", 0.0, sd=sd)
        with ppl.Plate("row"):
            mean += sum(weights[name] * ppl.Data(name) for name in slopes)
            mean += sum(effects[name][ppl.Index(name, plates[name])] for name in groups)
            ppl.Normal(response, mean, sd=sigma, observed=True)
    return model


def insteval() -> ppl.Model:
    return random_intercepts("y", ["s", "d", "dept"], ["service"])


def rows(folder: Path) -> Iterator[Row]:
    command = ["Rscript", "-e", LME4.strip().replace("\n", ";"), str(folder / "insteval" / "insteval.csv")]
    theirs, likelihood = map(float, subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())
    ours, fit = time_fit(insteval, inputs.table(folder, "insteval"))
    quality, as_good = f"log-likelihood {fit.elbo:.3f}, lme4 {likelihood:.3f}", fit.elbo >= likelihood - 0.01
    yield faster(
        "Crossed random effects, insteval, whole fit", ours, theirs, target=5, quality=quality, as_good=as_good
    )
