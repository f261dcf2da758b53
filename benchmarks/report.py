"""A line of the results table, and the two kinds of target that it can hold."""

from dataclasses import dataclass

COLUMNS = "{:44} {:>10} {:>10} {:>8} {:>9}  {:6}  {}"
HEADER = COLUMNS.format("Work", "ppl", "Against", "Ratio", "Target", "", "Quality")


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool
    quality: str

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        return COLUMNS.format(self.work, self.ours, self.theirs, self.ratio, self.target, verdict, self.quality)


def faster(work: str, ours: float, theirs: float, *, target: float, quality: str) -> Row:
    """Two times in seconds, of which ours should be `target` times shorter."""
    ratio = theirs / ours
    return Row(work, f"{ours:.3g} s", f"{theirs:.3g} s", f"{ratio:.1f}x", f">= {target:g}x", ratio >= target, quality)


def within(work: str, ours: float, limit: float, *, unit: str = "", slack: float = 0, quality: str = "") -> Row:
    """A measure that may exceed `limit` by no more than the fraction `slack`."""
    ratio = ours / limit
    shown = (f"{value:.5g} {unit}".strip() for value in (ours, limit))
    return Row(work, *shown, f"{ratio:.4f}", f"<= {1 + slack:g}", ratio <= 1 + slack, quality)


def agrees(work: str, ours: float, reference: float, tolerance: float, *, relative: bool = False) -> Row:
    """A number that should match a published or independently computed one."""
    gap = abs(ours - reference) / (abs(reference) if relative else 1)
    quality = "relative gap" if relative else "gap"
    return Row(work, f"{ours:.9g}", f"{reference:.9g}", f"{gap:.1e}", f"<= {tolerance:g}", gap <= tolerance, quality)
