"""A form says once how one kind of value lies in a document, and so both writes and reads it.

What a file holds reaches generated code only as a number or as quoted text, so reading checks every type.
"""

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.posterior.joint.withheld import Withheld
from ppl.storage.array_store import ArrayStore, require

T = TypeVar("T")


class Form(NamedTuple):
    """The writer and the reader of one kind of value."""

    write: Callable[[Any, ArrayStore], Any]
    read: Callable[[Any, ArrayStore], Any]


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"a {type(value).__name__} stands for a {kind.__name__}")
    return value


def plain(kind: type) -> Form:
    return Form(lambda value, _: kind(value), lambda stored, _: typed(stored, kind))


def one_of(what: str, words: Container[Any]) -> Form:
    def read(stored: Any, store: ArrayStore) -> Any:
        require(stored in words, f"an unknown {what}")
        return stored

    return Form(TEXT.write, read)


def optional(form: Form) -> Form:
    return Form(*(lambda value, store, way=way: None if value is None else way(value, store) for way in form))


def many(form: Form, kind: type = tuple) -> Form:
    """A list. That of a set is sorted, so that the same fit gives the same bytes."""
    return Form(
        lambda values, store: [form.write(each, store) for each in (sorted(values) if kind is frozenset else values)],
        lambda stored, store: kind(form.read(each, store) for each in typed(stored, list)),
    )


def by_name(form: Form) -> Form:
    return Form(*(lambda items, store, way=way: {k: way(v, store) for k, v in items.items()} for way in form))


def or_withheld(form: Form, what: str) -> Form:
    """Values by name, with `null` for each that was left out. `what` describes one, with a place for its name."""

    def write(items: Any, store: ArrayStore) -> Any:
        return {name: None if isinstance(each, Withheld) else form.write(each, store) for name, each in items.items()}

    def read(stored: Any, store: ArrayStore) -> Any:
        return {n: Withheld(what.format(n)) if each is None else form.read(each, store) for n, each in stored.items()}

    return Form(write, read)


def row(make: Callable[..., Any], /, **attributes: Form) -> Form:
    """An object as a list of these attributes, in this order."""
    return Form(
        lambda value, store: [form.write(getattr(value, name), store) for name, form in attributes.items()],
        lambda stored, store: make(
            **{
                name: form.read(each, store)
                for (name, form), each in zip(attributes.items(), typed(stored, list), strict=True)
            }
        ),
    )


class Field(NamedTuple):
    """One entry of a `record`."""

    tag: str
    """The field's key in the file. It never changes, whatever the attribute comes to be called."""
    form: Form
    get: Callable[[Any], Any] | None = None
    """How to take it from the object, where it is not an attribute."""
    optional: bool = False
    """Whether a file may lack it, which leaves the attribute at its default."""


def record(make: Callable[..., Any], /, **fields: Field) -> Form:
    """An object as a JSON object. Each keyword is an attribute of the object, and an argument of `make`."""

    def write(value: Any, store: ArrayStore) -> Any:
        return {
            tag: form.write(get(value) if get else getattr(value, name), store)
            for name, (tag, form, get, _) in fields.items()
        }

    def read(stored: Any, store: ArrayStore) -> Any:
        present = {name: field for name, field in fields.items() if not field.optional or field.tag in stored}
        return make(**{name: field.form.read(stored[field.tag], store) for name, field in present.items()})

    return Form(write, read)


TEXT, INTEGER, BOOLEAN = plain(str), plain(int), plain(bool)
NAMES, NAME_SET = many(TEXT), many(TEXT, frozenset)
ARRAY = Form(lambda array, store: store.put(array), lambda stored, store: store.get(stored))
MASKS = by_name(ARRAY)
LABEL = Form(lambda label, store: store.put_label(label), lambda stored, store: store.get_label(stored))
FAMILY = Form(lambda kind, store: store.put_family(kind), lambda stored, store: store.get_family(stored))


def names(stored: Any) -> tuple[str, ...]:
    return NAMES.read(stored, ArrayStore())


def _write_nested(value: Any, store: ArrayStore) -> Any:
    """JSON has no arrays, tuples or infinities, and only text for keys."""
    match value:
        case np.ndarray():
            return store.put(value)
        case np.generic():
            return _write_nested(value.item(), store)
        case float():
            return {"float": value.hex()}
        case Mapping():
            return {"items": [_write_nested(list(item), store) for item in value.items()]}
        case tuple():
            return {"tuple": _write_nested(list(value), store)}
        case list():
            return [_write_nested(item, store) for item in value]
    return value


def _read_nested(stored: Any, store: ArrayStore) -> Any:
    match stored:
        case {"array": _}:
            return store.get(stored)
        case {"float": text}:
            return float.fromhex(text)
        case {"items": items}:
            return dict(_read_nested(items, store))
        case {"tuple": items}:
            return tuple(_read_nested(items, store))
        case list():
            return [_read_nested(item, store) for item in stored]
    return stored


NESTED = Form(_write_nested, _read_nested)
"""Any arrays and plain values, within any lists, tuples and mappings."""
