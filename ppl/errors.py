"""The errors and warnings that users see."""

import difflib
import warnings
from collections.abc import Container, Iterable
from inspect import currentframe
from itertools import takewhile
from numbers import Integral
from traceback import walk_stack


class Error(ValueError):
    """Base of every error that `ppl` raises on purpose."""


class ModelError(Error):
    """The model, or an option given with it, is not valid."""


class DataError(Error):
    """The data does not fit the model."""


class NotConjugateError(Error):
    """A variable's conditional is in no family that `ppl` knows."""


class StorageError(Error):
    """A fit cannot be saved, or a file cannot be loaded."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged."""


class PriorWarning(UserWarning):
    """A prior and the data disagree, most often because they are in different units."""


class UncorrectedWarning(UserWarning):
    """Linear response could not correct a variable, which so keeps the spread that q gave it."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however many of the package's calls lie between."""
    packages = (frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in walk_stack(currentframe()))
    depth = sum(1 for _ in takewhile(("ppl", "functools", "contextlib").__contains__, packages))
    warnings.warn(message, category, stacklevel=depth + 1)


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"`{name}` must be a whole number of at least {least}, but got {value!r}.")


def unused(name: str, taken: Container[str]) -> str:
    """A name of the library's own, lengthened until no user's name is the same."""
    return unused(name + "_", taken) if name in taken else name


def printable(text: str) -> str:
    r"""The text with whatever cannot be seen spelled out, so that a newline reads `\n`."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def suggestion(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest valid name, or else all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(str(name), [str(choice) for choice in choices], n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are: {listed(choices)}."
