"""What a fit writes down as it goes, so that another can take the very steps that would have followed."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

State = Mapping[str, Any]
"""The state of a run: numbers, text and arrays, in lists and dicts."""

# The sweeps between two saves take at least this many times as long as a save.
WORK_PER_SAVE = 10


class Journal:
    """The saved state of a fit's runs, and the means to save it again."""

    def __init__(self, saved: State | None, write: Callable[[State], None]) -> None:
        self._saved, self._write, self._due = saved or {"restart": 0, "best": None, "run": None}, write, 0.0
        self._restart, self._best = 0, self._saved["best"]

    @property
    def earlier(self) -> tuple[int, State | None]:
        """How many runs had ended when the state was saved, and the best of those."""
        return self._saved["restart"], self._saved["best"]

    def begin(self, restart: int, best: State | None) -> None:
        """Note that another run begins, and the best so far."""
        self._restart, self._best = restart, best

    def resumed(self) -> State | None:
        """Where the run that begins had got to, if it was the one that was saved."""
        run, self._saved = self._saved["run"], {**self._saved, "run": None}
        return run

    def offer(self, state: Callable[[], State], is_last: bool) -> None:
        """Save a run's state, if it is time to."""
        if is_last or time.monotonic() >= self._due:
            began = time.monotonic()
            self._write({"restart": self._restart, "best": self._best, "run": state()})
            self._due = began + (1 + WORK_PER_SAVE) * (time.monotonic() - began)
