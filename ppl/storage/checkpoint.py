"""The file of `checkpoint=`: a journal's state in the usual archive, with fingerprints of what it is the state of."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppl.conjugacy.choices import Choices
from ppl.data.bind import bind_value
from ppl.data.digest import digest
from ppl.errors import ModelError, StorageError
from ppl.inference.journal import Journal, State
from ppl.inference.methods import methods_that
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.storage import archive
from ppl.storage.array_store import ArrayStore
from ppl.storage.forms import NESTED

# Raise it whenever what a method remembers changes. A checkpoint is not migrated, as a saved fit is.
VERSION = 2


def checked_path(path: object, choices: Choices) -> Path:
    """Before any work is done."""
    if not choices.method.checkpoints:
        raise ModelError(f"`checkpoint=` goes with {methods_that(lambda m: m.checkpoints)}, and without `collapse=`.")
    if not isinstance(path, str | os.PathLike) or not _can_be_a_file(Path(path)):
        raise StorageError(f"`checkpoint=` takes the path of a file in a folder that exists, but got {path!r}.")
    return Path(path).absolute()


def _can_be_a_file(path: Path) -> bool:
    return path.is_file() if path.exists() else path.parent.is_dir()


def journal_at(path: Path, problem: Problem, options: Options) -> Journal:
    """The journal that goes on from a file, if there is one. Only a checkpoint of this very fit is ever replaced."""
    header = {"checkpoint": VERSION, **_fingerprints(problem, options)}

    def write(state: State) -> None:
        store = ArrayStore()
        archive.write(path, {**header, "state": NESTED.write(problem.stored(state), store)}, store.arrays)

    try:
        return Journal(problem.restored(_load(path, header)) if path.exists() else None, write)
    except StorageError as error:
        raise StorageError(
            f"Cannot resume from {os.fspath(path)!r}: {error}. To start afresh, give `checkpoint=` another path."
        ) from error.__cause__


def _fingerprints(problem: Problem, options: Options) -> dict[str, str]:
    """The fingerprints of a fit, each under the words that name a difference in it."""
    graph, analysis, init = problem.graph, problem.analysis, options.init
    densities = {v.name: graph.inline(v.log_density()).key for v in graph.of_kind("latent", "observed")}
    if isinstance(init, Mapping):
        init = {name: bind_value(graph, name, value, problem.frame) for name, value in init.items()}
    start = init.history if isinstance(init, Solution) else init
    return {
        "another model": digest(densities),
        "other data, or other partitions of it": problem.fingerprint(),
        "another method, or other blocks": digest(
            analysis.choices.method.name, [block.stored_layout() for block in analysis.blocks]
        ),
        "another `seed=`, `init=`, `restarts=` or `batch_size=`": digest(
            int(options.seed), start, int(options.restarts), int(options.batch_size or 0)
        ),
    }


def _load(path: Path, header: Mapping[str, Any]) -> State:
    with path.open("rb") as file:
        try:
            document, arrays = archive.read(file, os.fstat(file.fileno()).st_size)
            state = NESTED.read(document["state"], ArrayStore(arrays)) if document["checkpoint"] == VERSION else None
        except MemoryError:
            raise
        except Exception as error:  # Damage can surface as any error of zip, JSON or NumPy.
            raise StorageError("it is no checkpoint, or it is damaged") from error
    if state is None:
        raise StorageError("another release of ppl wrote it")
    for difference in (key for key, value in header.items() if document.get(key) != value):
        raise StorageError(f"it is of a fit with {difference}")
    return dict(state)
