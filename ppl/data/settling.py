"""Settling which members a plate has, and in what order, from its declaration and from the data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl.data.cells import Span
from ppl.data.given import Given, plates_of
from ppl.data.labels import (
    Array,
    are_integers,
    are_text,
    as_array,
    as_labels,
    equal,
    factorize,
    first_appearances,
    in_order,
    joined,
    locate,
    simplified,
)
from ppl.data.members import Claims, PlateMembers, is_shuffled, warn_of_alignment
from ppl.data.positions import with_doubt
from ppl.data.steps import in_step_order, require_one_order
from ppl.data.usage import fits_without_rows, has_chain
from ppl.distributions import Ordinal
from ppl.errors import DataError, listed
from ppl.graph.model import PlateInfo


def settled(given: Given, plate: PlateInfo, members: Mapping[str, PlateMembers], *, whole: bool = True) -> PlateMembers:
    """The members that a plate's declaration and the data give it.

    Args:
        given: The data.
        plate: The plate.
        members: The members of the plates that were declared before it.
        whole: Whether the data is all that of a fit. In new rows or a partition, an unused category is no member.
    """
    claims, is_chain = list(given.spans_on(plate.name)), has_chain(given.graph, plate.name)
    if plate.size:
        firsts = [plates_of(variable)[:1] for variable in given.graph.of_kind("observed")]
        found = _declared(plate, claims, holds_rows=(plate.name,) in firsts)
    elif plate.within and any(span.within for _, span in claims):
        found = _within_parents(plate.name, claims, members[plate.within])
    else:
        found = _from_data(plate, claims, is_chain, whole and fits_without_rows(given.graph, plate.name))
    if not len(found.labels) and (whole or not plate.within):
        raise DataError(f"Plate {plate.name!r} has no members, because there is nothing in {found.source}.")
    if not isinstance(found.labels, range) and found.labels.dtype.kind == "f" and np.isinf(found.labels).any():
        raise DataError(f"Plate {plate.name!r} has an infinite label in {found.source}. Drop or correct it.")
    if not plate.size and any(
        isinstance(v.distribution, Ordinal) and v.ranges_over == plate.name for v in given.graph.variables.values()
    ):
        _require_order(found, claims, given.knows_order(plate.name))
    if is_chain and not plate.labels:
        found = in_step_order(found, claims)
    if is_chain and not plate.size and not plate.within and not _labelled_axes(claims):
        for name, cells in given.values.items():
            if given.graph[name].ranges_over == plate.name and cells.levels and cells.array.min(initial=0) >= 0:
                require_one_order(plate.name, repr(name), cells.array.ravel(), cells.levels)
    return found if plate.size or _labelled_axes(claims) else with_doubt(found, claims)


def _require_order(members: PlateMembers, claims: Claims, is_known: bool) -> None:
    """Refuse text for the levels of an `Ordinal`, unless the data says in what order they are."""
    if not (is_known or any(span.ordered for _, span in claims)) and are_text(as_array(members.labels)):
        raise DataError(
            f"The levels of plate {members.plate!r} are ordered, but {listed(members.labels, 6)} are text in no stated "
            f"order. Declare them from lowest to highest, as in Plate({members.plate!r}, [...]), or give an ordered "
            "categorical column."
        )


def _labelled_axes(claims: Claims) -> Claims:
    """The axes that have labels. Those from a column lead, and row numbers come last."""
    labelled = ((title, span) for title, span in claims if span.labels is not None and not span.partial)
    return sorted(labelled, key=lambda claim: (claim[1].index is None and not claim[1].within, claim[1].numbered))


def _from_data(plate: PlateInfo, claims: Claims, is_chain: bool, keeps_unused: bool) -> PlateMembers:
    axes = [(title, span) for title, span in claims if not span.partial]
    values = [(title, span) for title, span in claims if span.partial]
    labelled = _labelled_axes(claims)
    # Categories that are not said to be ordered are most often in the order of their text, which no chain follows.
    categorical = [c for c in claims if (c[1].ordered if is_chain else c[1].partial and c[1].categories is not None)]
    # Beside a labelled axis, values by position follow that axis.
    follows_axis = labelled and any(span.labels is None or span.repeats for _, span in axes)
    if categorical and not follows_axis:
        return _categories(plate.name, claims, categorical, keeps_unused)
    if labelled:
        title, span = labelled[0]
        assert span.labels is not None
        if span.repeats:
            return PlateMembers(plate.name, range(span.size), title, aliases=span.labels)
        own = simplified(span.labels) if span.index is None else span.labels
        return _reconciled(PlateMembers(plate.name, own, title, span.index, listing=span), span, axes)
    if values:
        labels = distinct_labels(plate.name, values, sort=not is_chain)
        union = PlateMembers(plate.name, simplified(labels), f"the values of {values[0][0]}")
        are_codes = axes and (locate(labels, range(axes[0][1].size)) >= 0).all()
        if not axes or (len(labels) == axes[0][1].size and not are_codes):
            return union
    if axes:
        return PlateMembers(plate.name, range(axes[0][1].size), axes[0][0])
    raise DataError(
        f"Nothing gives the size of plate {plate.name!r}. Give a column of that name or data that lies on it, or "
        + ("its rows as a list of lists or a long table." if plate.within else f"declare Plate({plate.name!r}, size).")
    )


def _categories(plate: str, claims: Claims, categorical: Claims, keeps_unused: bool) -> PlateMembers:
    """The levels of the categorical columns, and then any other labels."""
    levels = joined([span.categories for _, span in categorical if span.categories is not None])
    levels = levels[first_appearances(factorize(levels)[0])[1]]
    used = distinct_labels(plate, [claim for claim in claims if claim[1].labels is not None], sort=False)
    sizes = {span.size for _, span in claims if span.labels is None}
    lacks_unused = any(span.categories is None for _, span in _labelled_axes(claims))
    if not (len(levels) in sizes if sizes else keeps_unused and not lacks_unused):
        levels = levels[locate(levels, used) >= 0]
    labels = joined([levels, used[locate(used, levels) < 0]])
    return PlateMembers(plate, simplified(labels), f"the categories of {categorical[0][0]}")


def _within_parents(plate: str, claims: Claims, outer: PlateMembers) -> PlateMembers:
    """The members of a ragged plate that are known by their parents and their labels, in order of appearance."""
    nested = sorted((claim for claim in claims if claim[1].within), key=lambda claim: claim[1].partial)
    title, span = nested[0]
    assert span.labels is not None and span.within
    if not span.partial:
        members = PlateMembers(plate, span.labels, title, span.index, outer=outer, parents=outer.codes(span.within))
        return _reconciled(replace(members, listing=span), span, claims)
    members = PlateMembers(plate, span.labels[:0], title, outer=outer, parents=np.zeros(0, np.intp))
    for _, span in nested:
        members = members.with_unseen(span)
    return members


def _declared(plate: PlateInfo, claims: Claims, holds_rows: bool) -> PlateMembers:
    assert plate.size
    members = PlateMembers(
        plate.name, as_labels(plate.labels) if plate.labels else range(plate.size), "its declaration"
    )
    if not (labelled := _labelled_axes(claims)):
        return members
    title, span = labelled[0]
    assert span.labels is not None
    if plate.labels:
        foreign = span.numbered and not are_integers(members.labels)
    elif holds_rows and not any(span.partial for _, span in claims):
        foreign = span.numbered or not (is_shuffled(span.labels) or equal(span.labels, range(span.size)))
    else:
        foreign = not are_integers(span.labels)
    if not foreign:
        return members
    members.place(title, Span(span.size))
    members = replace(members, aliases=span.labels, source=title)
    return replace(_reconciled(members, replace(span, index=None), claims), labels=members.labels)


def _reconciled(members: PlateMembers, span: Span, claims: Claims) -> PlateMembers:
    """The members in the order of a default index, if one lies beside the shuffled index of a span."""
    default = next((title for title, other in claims if other.numbered and other.labels is None), None)
    index = span.index if span.within or span.index is not None or span.name == members.plate else span.labels
    if default is None or index is None or not is_shuffled(index):
        return members
    warn_of_alignment(f"{members.source} and {default}")
    return members.taken(np.argsort(index))


def distinct_labels(plate: str, claims: Claims, sort: bool) -> Array:
    """Every label that the data has, sorted or else as they appear. They must be of one type."""
    parts = [span.labels for _, span in claims if span.labels is not None]
    labels = parts[0] if len(parts) == 1 and claims[0][1].partial else factorize(joined(parts))[1]
    try:
        ordered = in_order(labels)
    except TypeError:
        examples = {type(label): label for label in labels.tolist()}
        if len(examples) == 1:
            return labels
        raise DataError(
            f"The labels of plate {plate!r} in {' and '.join(dict.fromkeys(title for title, _ in claims))} are of "
            f"different types, such as {listed(examples.values())}. Convert them to one type."
        ) from None
    return ordered if sort else labels
