"""How often a default fit of each model in `papers` is as high as a fit that starts at the planted values."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import papers
from benchmarks.report import Row

SEEDS, TARGET = 10, 9
CLOSE_NATS, CLOSE_SHARE = 5.0, 5e-4


def rows(folder: Path | None) -> Iterator[Row]:
    for name in papers.MODELS:
        gaps, wins = [], 0
        for seed in range(SEEDS):
            model, data, planted = papers.build(name, seed)
            ours, best = (model.fit(data, init=init, refine=False, progress=False).elbo for init in (None, planted))
            gaps.append(ours - best)
            wins += ours > best - max(CLOSE_NATS, CLOSE_SHARE * abs(best))
        quality = f"from {min(gaps):+.1f} to {max(gaps):+.1f} nats"
        yield Row(f"Seeds as high, {name}", str(wins), f"of {SEEDS}", "", f">= {TARGET}", wins >= TARGET, quality)
