"""A form says once how one kind of value lies in a document, and so both writes and reads it.

What a file holds reaches generated code only as a number or as quoted text, so reading checks every type.
"""

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, TypeVar

from ppl.storage.array_store import ArrayStore, require

T = TypeVar("T")


class Form(NamedTuple):
    write: Callable[[Any, ArrayStore], Any]
    read: Callable[[Any, ArrayStore], Any]


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"a {type(value).__name__} stands for a {kind.__name__}")
    return value


def plain(kind: type) -> Form:
    return Form(lambda value, _: kind(value), lambda stored, _: typed(stored, kind))


def one_of(what: str, words: Container[str]) -> Form:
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


def row(kind: type, *forms: Form) -> Form:
    """The leading fields of a dataclass, as a list."""
    fields = list(zip(vars(kind).get("__match_args__", ()), forms, strict=False))
    return Form(
        lambda value, store: [form.write(getattr(value, name), store) for name, form in fields],
        lambda stored, store: kind(*(f.read(each, store) for f, each in zip(forms, typed(stored, list), strict=True))),
    )


def tagged(make: Callable[..., Any], fields: Mapping[str, tuple[str, Form]]) -> Form:
    """An object whose `fields` give, for each tag in the file, the attribute that it holds and its form."""
    return Form(
        lambda value, store: {tag: form.write(getattr(value, name), store) for tag, (name, form) in fields.items()},
        lambda stored, store: make(**{name: form.read(stored[tag], store) for tag, (name, form) in fields.items()}),
    )


def record(make: Callable[..., Any], fields: Mapping[str, Form], **getters: Callable[[Any], Any]) -> Form:
    """Attributes by name, with a space for each underscore. `getters` give those that the value does not have."""

    def write(value: Any, store: ArrayStore) -> Any:
        parts = {name: getters[name](value) if name in getters else getattr(value, name) for name in fields}
        return {name.replace("_", " "): form.write(parts[name], store) for name, form in fields.items()}

    def read(stored: Any, store: ArrayStore) -> Any:
        return make(**{name: form.read(stored[name.replace("_", " ")], store) for name, form in fields.items()})

    return Form(write, read)


TEXT, INTEGER, BOOLEAN = plain(str), plain(int), plain(bool)
NAMES, NAME_SET = many(TEXT), many(TEXT, frozenset)
ARRAY = Form(lambda array, store: store.put(array), lambda stored, store: store.get(stored))
LABEL = Form(lambda label, store: store.put_label(label), lambda stored, store: store.get_label(stored))
FAMILY = Form(lambda kind, store: store.put_family(kind), lambda stored, store: store.get_family(stored))


def names(stored: Any) -> tuple[str, ...]:
    return NAMES.read(stored, ArrayStore())
