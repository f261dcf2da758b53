"""A line of the results table, and the kinds of target that it can hold."""

from dataclasses import dataclass

COLUMNS = "{:56} {:>11} {:>11} {:>11} {:>9}  {:6}  {}"
HEADER = COLUMNS.format("Work", "ppl", "Against", "Ratio", "Target", "", "Quality")


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool | None
    """None where the row has no target."""
    quality: str

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return COLUMNS.format(self.work, self.ours, self.theirs, self.ratio, self.target, verdict, self.quality)


def faster(
    work: str,
    ours: float,
    theirs: float,
    *,
    target: float,
    quality: str,
    as_good: bool = True,
    at_least: bool = False,
    unit: str = "s",
) -> Row:
    """Two costs, of which ours should be `target` times smaller. A worse answer misses at any speed.

    `at_least` says that the peer was stopped early.
    """
    ratio, quality = theirs / ours, quality if as_good else f"WORSE: {quality}"
    over, met = ">= " if at_least else "", as_good and ratio >= target
    shown = f"{ours:.4g} {unit}", f"{over}{theirs:.4g} {unit}", f"{over}{ratio:.2f}x"
    return Row(work, *shown, f">= {target:g}x", met, quality)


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


def left_out(work: str, reason: str) -> Row:
    return Row(work, "", "", "", "", None, reason)


def measured(work: str, ours: float, unit: str, quality: str) -> Row:
    """A figure with no target."""
    return Row(work, f"{ours:.3g} {unit}", "", "", "", None, quality)
