"""Grouping names that are linked, directly or through others. Importing NetworkX for it would slow each first fit."""

from collections.abc import Iterable


def connected(links: Iterable[Iterable[str]]) -> list[tuple[str, ...]]:
    """Each link joins all of its names. The groups are sorted, and so is each one."""
    group_of: dict[str, set[str]] = {}
    for link in links:
        groups = sorted((group_of.setdefault(name, {name}) for name in link), key=len)
        for smaller in (group for group in groups if group is not groups[-1]):
            groups[-1] |= smaller
            group_of |= dict.fromkeys(smaller, groups[-1])
    return sorted(tuple(sorted(group)) for group in {id(group): group for group in group_of.values()}.values())
