"""The members of a plate, and where each piece of data lies among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.data.cells import Cells, Span
from ppl.data.labels import (
    Array,
    Codes,
    Labels,
    are_integers,
    as_array,
    equal,
    factorize,
    first_appearances,
    joined,
    label_at,
    locate,
    simplified,
)
from ppl.data.spelling import respelled
from ppl.errors import DataError, suggestion, warn

Claims = Sequence[tuple[str, Span]]
"""The members that each piece of data, by its title, lists for one plate."""

BY_POSITION = "To go by position, give an array, or a default index with .reset_index(drop=True)."


def is_shuffled(index: Array | None) -> bool:
    """Whether an index holds the positions, in another order."""
    if index is None or not are_integers(index) or equal(index, range(len(index))):
        return False
    return equal(np.sort(index), range(len(index)))


def warn_of_alignment(subjects: str) -> None:
    """A default index goes by position, but beside a shuffled copy of itself it aligns by label, as in pandas."""
    message = f"{subjects} have the same index in different orders, and were aligned by it. {BY_POSITION}"
    warn(message)


@dataclass(frozen=True)
class PlateMembers:
    """The members of one plate, in the order of the results."""

    plate: str
    labels: Labels
    source: str
    """The data that gave the members, for messages."""
    aliases: Array | None = None
    """The labels of the data's own axes, where the plate did not take them."""
    inherited: int = 0
    """How many leading members are those of a fit. Data need not cover all of them."""
    outer: PlateMembers | None = None
    """The members of the parent of a ragged plate."""
    parents: Codes | None = None
    """The code in `outer` of each member, where a member is known by its parent and its label together."""
    positions: Codes | None = None
    """The member for each entry of data that has no labels, where the steps of a chain were put in order."""
    listing: Span | None = None
    """The span whose entries are the members, in the order that `positions` gives. It needs no search."""
    doubt: str | None = None
    """Why data that has no labels could be meant in another order, to follow the name of the plate."""
    really_new: Array | None = None
    """The labels that the user says are no respelling of a fit's."""

    def find(self, span: Span) -> Codes | None:
        """The member for each entry of a span, or -1. The result is None if the entries are the members in order."""
        among = self._labels_for(span)
        if among is None or span.labels is None or span is self.listing:
            return self.positions
        if span.within and self.outer and self.parents is not None:
            return self._find_in_parents(span.labels, self.outer.codes(span.within), self.parents)
        if equal(span.labels, among) and not (span.partial and self.parents is not None):
            return None
        codes = self._located(span.labels, among)
        if self.parents is not None and among is self.labels:
            self._require_unique(codes)
        return codes

    def goes_by_position(self, span: Span) -> bool:
        return self._labels_for(span) is None

    def _labels_for(self, span: Span) -> Labels | None:
        """The labels or the aliases, whichever a span speaks of, or None if it goes by position."""
        if span.labels is None:
            return None
        if span.partial or (span.within and self.parents is not None):
            return self.labels
        among = self.labels
        if self.aliases is not None:
            is_index = span.name != self.plate and (locate(span.labels, self.aliases) >= 0).all()
            among = self.aliases if isinstance(among, range) or span.numbered or is_index else among
        integers = are_integers(span.labels)
        one_unlabelled = not are_integers(among) if span.numbered else isinstance(among, range) and not integers
        return None if self.inherited and one_unlabelled else among

    def _located(self, labels: Array, among: Labels) -> Codes:
        """The position of each label, or -1. After a fit, a label is also found in another spelling."""
        codes = locate(labels, among)
        unseen = np.flatnonzero(codes < 0)
        if self.really_new is not None:
            unseen = unseen[locate(labels[unseen], self.really_new) < 0]
        if self.inherited and len(unseen):
            known = as_array(among[: self.inherited])
            codes[unseen] = respelled(labels[unseen], known, self.plate)
        return codes

    def _find_in_parents(self, labels: Array, parents: Codes, own_parents: Codes) -> Codes | None:
        if np.array_equal(parents, own_parents) and equal(labels, self.labels):
            return None
        own, distinct = factorize(as_array(self.labels))
        if self.inherited:  # the fit's labels must lead
            own, firsts = first_appearances(own)
            distinct = as_array(self.labels)[firsts]
        codes = replace(self, inherited=int(own[: self.inherited].max(initial=-1)) + 1)._located(labels, distinct)
        pairs = np.where((codes < 0) | (parents < 0), -1, parents * len(distinct) + codes)
        return np.where(pairs < 0, -1, locate(pairs, own_parents * len(distinct) + own))

    def _require_unique(self, codes: Codes) -> None:
        """Refuse a label that came without its parent, if several parents have it."""
        own = factorize(as_array(self.labels))[0]
        if len(shared := codes[(codes >= 0) & (np.bincount(own)[own[codes]] > 1)]) and self.outer:
            raise DataError(
                f"Several members of plate {self.outer.plate!r} have a {self.plate!r} labelled "
                f"{label_at(self.labels, shared[0])!r}. Say which, in a column {self.outer.plate!r} beside the labels."
            )

    def codes(self, cells: Cells) -> Codes:
        """The member that each coded cell stands for, or -1."""
        assert cells.levels
        lookup = self.find(cells.levels)
        return np.asarray(cells.array if lookup is None else np.append(lookup, -1)[cells.array], np.intp)

    def place(self, title: str, span: Span) -> Codes | None:
        """Find the member for each entry of a span, and refuse a span that does not match the plate."""
        size, codes, among = len(self.labels), self.find(span), self._labels_for(span)
        if among is None:
            if span.size != size and not (self.inherited and self.inherited <= span.size <= size):
                raise DataError(
                    f"{title} has {span.size} entries along plate {self.plate!r}, "
                    f"which has {size} members in {self.source}."
                )
            return codes if span.size == size else np.arange(span.size)
        if codes is None:
            return None
        assert span.labels is not None
        if span.repeats or (not span.partial and np.bincount(codes[codes >= 0]).max(initial=0) > 1):
            raise DataError(
                f"{title} has a label twice along plate {self.plate!r}, so it cannot be aligned with {self.source}. "
                + BY_POSITION
            )
        if (codes < 0).any():
            stranger = self.stranger(label_at(span.labels, int(codes.argmin())))
            raise DataError(f"{title} has the label {stranger} {'' if span.partial else BY_POSITION}".strip())
        if span.size < size and not (span.partial or self.inherited or span.categories is not None):
            label = label_at(among, int(np.setdiff1d(np.arange(size), codes)[0]))
            raise DataError(f"{title} has nothing for {label!r}, a member of plate {self.plate!r} in {self.source}.")
        return codes

    def stranger(self, label: Any) -> str:
        """The end of a sentence on a label that is no member."""
        if isinstance(self.labels, range):
            advice = f"Its members are the codes 0 to {len(self.labels) - 1}; for others, use Plate(name, labels)."
        elif self.outer and label in self.labels[:2000].tolist():
            advice = f"Only another {self.outer.plate!r} has one of that label."
        else:
            advice = suggestion(label, self.labels[:2000].tolist())
        return f"{label!r}, which is no member of plate {self.plate!r} in {self.source}. {advice}"

    def taken(self, order: Codes) -> PlateMembers:
        """The members in another order."""
        are_codes = isinstance(self.labels, range) and self.aliases is not None
        labels = self.labels if are_codes else as_array(self.labels)[order]
        return replace(
            self,
            labels=simplified(as_array(labels)) if self.parents is None and self.aliases is None else labels,
            aliases=None if self.aliases is None else self.aliases[order],
            parents=None if self.parents is None else self.parents[order],
            listing=None,
        )

    def followed_by(self, labels: Array, parents: Codes | None) -> PlateMembers:
        """The plate with some more members after its own."""
        whole, may_be_codes = joined([as_array(self.labels), labels]), isinstance(self.labels, range)
        if self.parents is not None:
            parents = np.concatenate([self.parents, np.full(len(labels), -1) if parents is None else parents])
        return replace(
            self,
            labels=simplified(whole) if may_be_codes else whole,
            aliases=None if self.aliases is None else joined([self.aliases, labels]),
            parents=None if self.parents is None else parents,
            listing=None,
        )

    def with_unseen(self, span: Span) -> PlateMembers:
        """The plate's own members, and then the others that a span lists, in its order."""
        codes = None if self.goes_by_position(span) else self.find(span)
        if codes is None or span.labels is None or not (unseen := codes < 0).any():
            return self
        labels = span.labels[unseen]
        parents = self.outer.codes(span.within)[unseen] if span.within and self.outer else None
        own = factorize(labels)[0]
        firsts = first_appearances(own if parents is None else parents * len(own) + own)[1]
        return self.followed_by(labels[firsts], None if parents is None else parents[firsts])
