"""Default fits of classic data sets, beside values that are published or computed by another route.

Published: dyestuff, dyestuff2, sleepstudy and insteval (MixedModels.jl's tests), carcinoma (poLCA), earthquakes
(Zucchini and MacDonald, 2009), nile (Durbin and Koopman, 2012), lsat (Rizopoulos, 2006), longley, Norris and NumAcc4
(NIST). The rest come from quadrature, importance sampling or a direct maximisation.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import inputs, reference_models
from benchmarks.mixed import insteval, random_intercepts
from benchmarks.report import Row, agrees

LONGLEY = [
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
]
PIMA = {
    "npreg": (0.413, 0.147),
    "glu": (1.119, 0.133),
    "bp": (-0.097, 0.129),
    "skin": (0.075, 0.156),
    "bmi": (0.580, 0.162),
    "ped": (0.461, 0.126),
    "age": (0.289, 0.153),
}


def likelihoods(folder: Path) -> Iterator[Row]:
    table, models = partial(inputs.table, folder), reference_models
    dye, ratings = random_intercepts("Yield", ["Batch"]), {"x": table("carcinoma") == 2}
    cases = [
        ("dyestuff", dye, table("dyestuff"), -163.663530),
        ("dyestuff2", dye, table("dyestuff2"), -81.436519),
        ("sleepstudy", models.random_slopes(), table("sleepstudy"), -875.969672),
        ("insteval", insteval(), table("insteval"), -118860.884385),
        ("carcinoma, 2 classes", models.latent_classes(2), ratings, -317.2568),
        ("carcinoma, 3 classes", models.latent_classes(3), ratings, -293.7050),
        ("carcinoma, 4 classes", models.latent_classes(4), ratings, -289.2858),
        ("earthquakes, 2 states", models.poisson_hmm(2), table("earthquakes"), -341.87870),
        ("earthquakes, 3 states", models.poisson_hmm(3), table("earthquakes"), -328.52748),
        ("nile", models.local_level(), table("nile"), -632.5456),
        ("faithful", models.two_gaussians(), {"x": table("faithful")}, -1130.26396),
        ("pumps", models.gamma_poisson(), table("pumps"), -32.2578),
        ("wind", models.directions(), table("wind"), -417.0690),
    ]
    for name, model, data, reference in cases:
        yield agrees(f"{name}: log-likelihood", model.fit(data).elbo, reference, 0.01)
    yield agrees("dyestuff2: batch sd", dye.fit(table("dyestuff2"))["sd_Batch"].mean, 0, 0.001)


def digits(folder: Path) -> Iterator[Row]:
    seven_digits = partial(agrees, tolerance=1e-7, relative=True)
    longley = inputs.table(folder, "longley").drop(columns="Obs")
    norris, numbers = (np.loadtxt(folder / "nist" / f"{name}.dat", skiprows=60) for name in ("Norris", "NumAcc4"))
    cases = {
        "longley": ({"y": longley.pop("TOTEMP"), "x": longley}, -3482258.63459582, LONGLEY, 304.854073561965),
        "Norris": ({"y": norris[:, 0], "x": norris[:, 1:]}, -0.262323073774029, [1.00211681802045], 0.884796396144373),
        "NumAcc4": ({"y": numbers}, 10000000.2, [], 0.1),
    }
    for name, (data, intercept, slopes, sd) in cases.items():
        fit = reference_models.least_squares("x" in data).fit(data)
        yield seven_digits(f"{name}: intercept", fit["b"].mean, intercept)
        for number, slope in enumerate(slopes):
            yield seven_digits(f"{name}: slope {number + 1}", fit["w"].mean[number], slope)
        yield seven_digits(f"{name}: residual sd", fit["tau"].mean ** -0.5, sd)


def posteriors(folder: Path) -> Iterator[Row]:
    table, models = partial(inputs.table, folder), reference_models
    pima = table("pima")
    x = pima[list(PIMA)]
    fit = models.logistic().fit({"x": (x - x.mean()) / x.std(ddof=0), "y": pima["type"] == "Yes"})
    found = zip([fit["b"].mean, *fit["w"].mean], [fit["b"].sd, *fit["w"].sd], strict=True)
    for (name, (mean, sd)), ours in zip({"intercept": (-1.005, 0.124), **PIMA}.items(), found, strict=True):
        yield agrees(f"pima: mean of {name}", ours[0], mean, 0.01)
        yield agrees(f"pima: sd of {name}", ours[1], sd, 0.03, relative=True)
    yield agrees("lsat: ability sd", models.rasch().fit({"right": table("lsat")})["sd"].mean, 0.7551, 0.03)
    fit = models.eight_schools().fit(table("eight_schools"))
    for name, (mean, sd) in {"mu": (4.3968, 3.3177), "tau": (3.5977, 3.2200)}.items():
        yield agrees(f"eight_schools: mean of {name}", fit[name].mean, mean, 0.03, relative=True)
        yield agrees(f"eight_schools: sd of {name}", fit[name].sd, sd, 0.03, relative=True)
    fit = models.radon().fit(table("radon"))
    for name, sd in {"a": 0.0527, "b": 0.0707, "s_u": 0.0467, "s_y": 0.0184}.items():
        yield agrees(f"radon: sd of {name}", fit[name].sd, sd, 0.1, relative=True)
    stackloss = table("stackloss")
    y, x = stackloss.pop("STACKLOSS"), stackloss.to_numpy()
    fit = models.robust().fit({"x": x, "y": y})
    farthest = np.abs(y - fit["b"].mean - x @ fit["w"].mean).nlargest(4).index + 1
    yield agrees("stackloss: known outliers among the 4 farthest", len({1, 3, 4, 21} & set(farthest)), 4, 0)
    truth = table("crowd_dog", "truth").set_index("question")["truth"]
    fit = models.dawid_skene().fit(table("crowd_dog", "answers"))
    yield agrees("crowd_dog: accuracy", np.mean(fit["z"].mode == truth.loc[fit.coords["question"]]), 0.8426, 0.0076)


def rows(folder: Path) -> Iterator[Row]:
    for part in (likelihoods, digits, posteriors):
        yield from part(folder)
