"""Tables as a terminal and a notebook show them. Users' text stays text in both."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ppl.errors import printable

if TYPE_CHECKING:
    import pandas as pd


def as_text(table: pd.DataFrame) -> str:
    def shown(cell: object) -> object:
        return printable(cell) if isinstance(cell, str) else cell

    safe = table.apply(lambda column: column if column.dtype.kind in "biufmM" else column.map(shown))
    return str(safe.rename(columns=shown).to_string(index=False, float_format="{:.4g}".format))


def as_html(table: pd.DataFrame) -> str:
    return str(table.to_html(index=False, float_format="{:.4g}".format, border=0))
