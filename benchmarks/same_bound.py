"""The time to come close to the bound that BayesPy converges to, on each gallery model that it can express.

Each side is timed from declaring its model. Where our q has larger blocks, it passes that bound and goes higher.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import gallery
from benchmarks.bayespy_models import LACKING, MODELS
from benchmarks.report import Row, agrees, faster, left_out
from benchmarks.timing import Stopwatch, time_fit, time_to_reach, timed

# Rows: the speed-up to reach.
TARGETS = {200: 2, 100_000: 20}
# At 100,000 rows the peer would hold tokens by topics by words, and rows by rows: over 30 GB each.
MOST_ROWS = {"lda": 5_000, "changepoint": 2_000}
CLOSE_NATS_A_ROW = 1e-4
# The peer has converged once a sweep gains this fraction of its bound.
CONVERGED = 1e-8
# Between these limits, it is cut off when it has run long enough to settle the target.
LEAST_SECONDS, MOST_SECONDS = 10.0, 45.0


def peer_run(name: str, case: gallery.Case, cap: float = LEAST_SECONDS) -> tuple[Stopwatch, bool]:
    """Its bound after each sweep, negated, and whether it converged."""
    watch, engine = Stopwatch(), MODELS[name](case.data)
    while not watch.marks or not (engine.has_converged() or watch.marks[-1].seconds > cap):
        engine.update(tol=CONVERGED, verbose=False)
        watch.mark(lambda: -engine.L[engine.iter - 1])
    return watch, engine.has_converged()


def race(name: str, size: int, target: float) -> Row:
    """If the peer is cut off, its limit is unknown. Then we must come close to our own, if that is the higher."""
    case, close = gallery.case(name, size), CLOSE_NATS_A_ROW * size
    whole, fit = time_fit(case.declare, case.data, **case.options)
    peer, converged = peer_run(name, case, min(max(1.5 * target * whole, LEAST_SECONDS), MOST_SECONDS))
    theirs = peer.reaching(peer.least + close)
    seconds = theirs.seconds
    if seconds < 1:
        seconds, _ = timed(lambda: MODELS[name](case.data).update(repeat=theirs.sweeps, tol=CONVERGED, verbose=False))
    goal = close + (peer.least if converged else min(peer.least, -fit.elbo))
    ours = time_to_reach(goal, lambda fit: -fit.elbo, case.declare, case.data, most_sweeps=500, **case.options)
    quality = f"at sweep {ours.sweeps}, BayesPy {theirs.sweeps}; final bounds {fit.elbo:.2f} and {-peer.least:.2f}"
    if size == min(TARGETS):
        again, _ = timed(lambda: case.fit(max_sweeps=ours.sweeps, tol=0))
        quality += f"; once derived, {again:.2g} s"
    work = f"To BayesPy's bound, {name}, {size:,} rows"
    return faster(
        work, ours.seconds, seconds, target=target, quality=quality, as_good=ours.loss <= goal, at_least=not converged
    )


def rows(folder: Path | None) -> Iterator[Row]:
    exact = gallery.case("regression", 200)
    evidence = -peer_run("regression", exact)[0].least
    yield agrees("Log evidence of an exact model, and BayesPy's", exact.fit().elbo, evidence, 1e-8)
    for size, target in TARGETS.items():
        yield from (race(name, min(size, MOST_ROWS.get(name, size)), target) for name in MODELS)
    yield from (left_out(f"To BayesPy's bound, {name}", reason) for name, reason in LACKING.items())
