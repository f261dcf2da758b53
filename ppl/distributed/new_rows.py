"""New data in partitions. Each is answered alone, so one pass first checks that none needs another's rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ppl.conjugacy.batches import plates_within, why_tied
from ppl.data.bind import bind_new, given_after
from ppl.data.dataset import Dataset
from ppl.data.labels import Array
from ppl.distributed.parts import Cut, Rows
from ppl.distributed.pieces import Piece, Pieces
from ppl.distributed.roster import keys_of, repeated
from ppl.distributed.scattered import Scattered
from ppl.errors import DataError
from ppl.graph.model import Graph

Plates = str | Collection[str] | None


@dataclass(frozen=True)
class NewRows:
    rows: Rows
    """Its parts are the pieces, as they were given."""
    grown: list[str]
    """The other plates that gain members."""
    has_observations: bool

    def require_no_growth(self, plates: Collection[str]) -> None:
        for plate in (plate for plate in self.grown if plate in plates):
            raise DataError(
                f"The data has new members of plate {plate!r}, which its partitions share, so none of them can answer "
                "alone. Give these rows in memory, with .compute()."
            )


@dataclass(frozen=True)
class _Note:
    number: int
    sizes: Mapping[str, int]
    inherited: Mapping[str, int]
    keys: Array | None
    has_observations: bool


def new_rows(graph: Graph, pieces: Pieces, fitted: Scattered, new: Plates, ignore: Collection[str]) -> NewRows:
    """`fitted` is the fit's dataset."""
    notes: list[_Note] = pieces.each.then(_notes, graph, fitted, pieces.plate, new, ignore).total()
    if not notes:
        raise pieces.all_empty
    lineage = graph.lineage(pieces.plate)
    plate = next((plate for plate in lineage if not any(note.inherited[plate] for note in notes)), None)
    if plate is None:
        raise DataError(f"Dask data must hold new members of plate {pieces.plate!r}. Give the fit's own in memory.")
    keys = [note.keys for note in notes if note.keys is not None]
    astride = (f"the rows of {lineage[0]} {label!r} lie in several partitions" for label in repeated(keys))
    reason = next(astride, None) if plate != pieces.plate or len(lineage) == 1 else None
    if reason := reason or why_tied(graph, plate, plates_within(graph, plate)):
        raise DataError(f"Plate {plate!r} cannot be cut into partitions: {reason}. Give these rows in memory.")
    cut, sizes = Cut(graph, plate), {note.number: note.sizes for note in notes}
    grown = (p for note in notes for p, size in note.sizes.items() if p not in cut.plates and size > note.inherited[p])
    rows = Rows(pieces.each.among(sizes), sizes, len(pieces.each.where.numbers), cut, bool(keys))
    return NewRows(rows, list(dict.fromkeys(grown)), any(note.has_observations for note in notes))


def _notes(
    piece: Piece | None, graph: Graph, fitted: Dataset, plate: str, new: Plates, ignore: Collection[str]
) -> list[_Note]:
    if piece is None:
        return []
    with piece.named_in_errors():
        keys = keys_of(given_after(graph, piece.data, fitted, new, ignore), plate)
        dataset, inherited = bind_new(graph, piece.data, fitted, new=new, ignore=ignore)
    has_observations = any(variable.name in dataset.values for variable in graph.of_kind("observed"))
    return [_Note(piece.number, dataset.sizes, inherited, keys, has_observations)]
