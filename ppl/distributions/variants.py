"""Distributions that are made from another: truncated to a range, censored, or drawn several times and ordered.

Each is a class made on demand from the class of its base, with the base's parameters and name.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, ClassVar

from ppl.distributions.base import Distribution, Parameter
from ppl.ir.nodes import Axis, Expr


class Variant(Distribution):
    """A distribution that takes the arguments of a `base`, and perhaps some of its own `OPTIONS`."""

    base: ClassVar[type[Distribution]]
    OPTIONS: ClassVar[Mapping[str, Parameter]] = {}

    @classmethod
    def of(cls, base: type[Distribution], given: Collection[str]) -> type[Distribution]:
        """The class that adds to a base whichever options are among the names `given`. With none, it is the base."""
        added = tuple(name for name in cls.OPTIONS if name in given and name not in base.constraints())
        return _subclass(cls, base, added) if added or not cls.OPTIONS else base

    @classmethod
    def inherited(cls, base: type[Distribution]) -> dict[str, Any]:
        """The class attributes that come from the base."""
        return {"support": base.support, "is_proper": base.is_proper, **base.declared()}

    @classmethod
    def plain(cls) -> type[Distribution]:
        return cls.base.plain()

    @property
    def inner(self) -> Distribution:
        """The base, with its own arguments."""
        return self.base({key: x for key, x in self.arguments.items() if key in self.base.constraints()})

    def conditions(self) -> dict[str, Expr]:
        return self.inner.conditions()

    def __reduce__(self) -> tuple[Any, ...]:
        """The class has no name in any module, so it is made again."""
        return _remade, (_recipe(type(self)), self.arguments, self.event)


@cache
def _subclass(kind: type[Variant], base: type[Distribution], added: tuple[str, ...]) -> type[Distribution]:
    members = {"base": base, "tag": f"{kind.__name__} {base.tag}", "__module__": kind.__module__}
    return type(base.__name__, (kind,), members | kind.inherited(base) | {name: kind.OPTIONS[name] for name in added})


def _recipe(kind: type[Distribution]) -> tuple[Any, ...]:
    """A plain class, and then the variants that are applied to it."""
    return (*_recipe(kind.base), kind.__bases__[0]) if issubclass(kind, Variant) else (kind,)


def _remade(recipe: tuple[Any, ...], arguments: Mapping[str, Expr], event: tuple[Axis, ...]) -> Any:
    kind, *variants = recipe
    for variant in variants:
        kind = variant.of(kind, arguments)
    return kind(arguments, event)
