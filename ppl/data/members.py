"""Settling which members a plate has, and where each piece of data lies among them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.data.cells import Span
from ppl.data.labels import (
    Array,
    Codes,
    Labels,
    are_integers,
    as_array,
    as_labels,
    equal,
    joined,
    label_at,
    locate,
    simplified,
    sorted_union,
)
from ppl.errors import DataError, listed, suggestion
from ppl.graph.model import PlateInfo

Claims = Sequence[tuple[str, Span]]
"""What each piece of data, by its title, says of one plate."""

BY_POSITION = "To go by position, give an array, or a default index with .reset_index(drop=True)."


@dataclass(frozen=True)
class Members:
    plate: str
    labels: Labels
    source: str
    """Where they came from, for messages."""
    aliases: Array | None = None
    """The labels of the data's own axes, where the plate did not take them."""
    inherited: int = 0
    """How many leading members are those of a fit. Data need not cover all of them."""

    def find(self, span: Span) -> Codes | None:
        """The member for each entry of a span, or -1. None if the entries go by position."""
        if span.labels is None:
            return None
        among, integers = self.labels, are_integers(span.labels)
        if self.aliases is not None and not span.partial and (isinstance(among, range) or span.numbered):
            among = self.aliases
        one_unlabelled = not are_integers(among) if span.numbered else isinstance(among, range) and not integers
        if self.inherited and one_unlabelled and not span.partial:
            return None
        return None if equal(span.labels, among) else locate(span.labels, among)

    def place(self, title: str, span: Span) -> Codes | None:
        """As `find`, but a mismatch is an error."""
        size, codes = len(self.labels), self.find(span)
        if codes is None:
            if span.size != size and not (self.inherited and self.inherited <= span.size <= size):
                raise DataError(
                    f"{title} has {span.size} entries along plate {self.plate!r}, "
                    f"which has {size} members in {self.source}."
                )
            return None if span.size == size else np.arange(span.size)
        assert span.labels is not None
        if span.repeats:
            raise DataError(
                f"{title} has a label twice along plate {self.plate!r}, so it cannot be aligned with {self.source}. "
                + BY_POSITION
            )
        if (codes < 0).any():
            stranger = self.stranger(label_at(span.labels, int(codes.argmin())))
            raise DataError(f"{title} has the label {stranger} {'' if span.partial else BY_POSITION}".strip())
        if span.size < size and not (span.partial or self.inherited):
            absent = int(np.setdiff1d(np.arange(size), codes)[0])
            label = label_at(self.labels if self.aliases is None else self.aliases, absent)
            raise DataError(f"{title} has nothing for {label!r}, a member of plate {self.plate!r} in {self.source}.")
        return codes

    def stranger(self, label: object) -> str:
        """The end of a sentence on a label that is no member."""
        if isinstance(self.labels, range):
            advice = f"Its members are the codes 0 to {len(self.labels) - 1}; for others, use Plate(name, labels)."
        else:
            advice = suggestion(label, self.labels[:2000].tolist())
        return f"{label!r}, which is no member of plate {self.plate!r} in {self.source}. {advice}"


def settle(plate: PlateInfo, claims: Claims, holds_rows: bool) -> Members:
    """The members of a plate, from its declaration and else from the data."""
    axes = [(title, span) for title, span in claims if not span.partial]
    values = [(title, span) for title, span in claims if span.partial]
    labelled = sorted((claim for claim in axes if claim[1].labels is not None), key=lambda claim: claim[1].numbered)
    if plate.size:
        members = _declared(plate, labelled, holds_rows and not values)
        return members if members.aliases is None else _reconciled(members, members.aliases, axes)
    if labelled:
        title, span = labelled[0]
        assert span.labels is not None
        if span.repeats:
            return Members(plate.name, range(span.size), title, aliases=span.labels)
        return _reconciled(Members(plate.name, simplified(span.labels), title), span.labels, axes)
    if values:
        union = Members(plate.name, simplified(_union(plate.name, values)), f"the values of {values[0][0]}")
        are_codes = axes and (locate(as_array(union.labels), range(axes[0][1].size)) >= 0).all()
        if not axes or (len(union.labels) == axes[0][1].size and not are_codes):
            return union
    if axes:
        return Members(plate.name, range(axes[0][1].size), axes[0][0])
    raise DataError(
        f"Nothing gives the size of plate {plate.name!r}. Give data that lies on it, or "
        + ("its rows as a list of lists or a long table." if plate.within else f"declare Plate({plate.name!r}, size).")
    )


def _declared(plate: PlateInfo, labelled: Claims, only_rows: bool) -> Members:
    assert plate.size
    members = Members(plate.name, as_labels(plate.labels) if plate.labels else range(plate.size), "its declaration")
    if not labelled:
        return members
    title, span = labelled[0]
    assert span.labels is not None
    if plate.labels:
        foreign = span.numbered and not are_integers(members.labels)
    elif only_rows:
        foreign = span.numbered or not _is_shuffle(span.labels)
    else:
        foreign = not are_integers(span.labels)
    if not foreign:
        return members
    members.place(title, Span(span.size))
    return replace(members, aliases=span.labels, source=title)


def _reconciled(members: Members, order: Array, axes: Claims) -> Members:
    """A default index goes by position, but beside a shuffled copy of itself it aligns by label, as in pandas."""
    default = next((title for title, span in axes if span.numbered and span.labels is None), None)
    if default is None or not _is_shuffle(order) or equal(order, range(len(order))):
        return members
    message = f"{members.source} and {default} have the same index in different orders, and were aligned by it. "
    warnings.warn(message + BY_POSITION, stacklevel=2)
    if members.aliases is None:
        return replace(members, labels=range(len(order)))
    return replace(members, aliases=np.arange(len(order)))


def _is_shuffle(labels: Array) -> bool:
    """Whether the labels are the positions in some order."""
    return are_integers(labels) and equal(np.sort(labels), range(len(labels)))


def _union(plate: str, claims: Claims) -> Array:
    parts = [span.labels for _, span in claims if span.labels is not None]
    try:
        return sorted_union(parts)
    except TypeError:
        examples = {type(label): label for label in joined(parts).tolist()}
        raise DataError(
            f"The labels of plate {plate!r} in {' and '.join(dict.fromkeys(title for title, _ in claims))} are of "
            f"different types, such as {listed(examples.values())}. Convert them to one type."
        ) from None


def extend(fitted: Members, claims: Claims, closed: str | None) -> Members:
    """A fit's members, then those that it has not seen. `closed` says why there can be none, if so."""
    unseen = []
    for title, span in claims:
        codes = fitted.find(span)
        if codes is None or span.labels is None or span.repeats or not (codes < 0).any():
            continue
        labels = span.labels[codes < 0]
        if closed:
            raise DataError(
                f"{title} has the label {label_at(labels, 0)!r}, which the fit has not seen. Plate {fitted.plate!r} "
                f"cannot gain members, because {closed}. Drop it, or declare it among the plate's labels and fit again."
            )
        _refuse_retyped(title, labels, fitted)
        unseen.append((title, replace(span, labels=labels)))
    if not unseen:
        return fitted
    listed_first = next((span.labels for _, span in unseen if not span.partial), None)
    added = _union(fitted.plate, unseen)
    if listed_first is not None:
        added = joined([listed_first, added[locate(added, listed_first) < 0]])
    aliases = None if fitted.aliases is None else joined([fitted.aliases, added])
    return replace(fitted, labels=simplified(joined([as_array(fitted.labels), added])), aliases=aliases)


def _refuse_retyped(title: str, unseen: Array, fitted: Members) -> None:
    """The text "7" for the number 7, or the reverse, is a slip and no newcomer."""
    known = as_array(fitted.labels)
    if unseen.dtype.kind != known.dtype.kind:
        codes = locate(as_labels(map(str, unseen.tolist())), as_labels(map(str, known.tolist())))
        if codes.max() >= 0:
            raise DataError(
                f"{title} has the label {label_at(unseen, int(codes.argmax()))!r}, where the fit has "
                f"{label_at(known, int(codes.max()))!r} in plate {fitted.plate!r}. Use the fit's type."
            )
