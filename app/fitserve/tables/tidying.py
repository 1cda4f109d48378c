"""Leaves out the rows of a sheet that are no records: empty ones, and totals."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from fitserve.scoring.columns import Number
from fitserve.scoring.spelling import fold
from fitserve.tables.raw import RawTable
from fitserve.tables.reading import read_series

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale?|somme):?")


def drop_empty_rows(table: RawTable, *, keep: bool) -> RawTable:
    """With `keep`, they stay as rows of gaps. Either way the table's notes count them."""
    is_empty = [
        ~pl.col(key).str.contains(r"\S").fill_null(False)
        if dtype == pl.String
        else pl.col(key).is_null()
        for key, dtype in table.frame.collect_schema().items()
    ]
    numbered = table.frame.with_row_index("row")
    # Most tables have a value in one of their first columns, and the rest need not be read.
    suspects = numbered.filter(*is_empty[:3]).select("row").head(1)
    if len(table.keys) < 2 or suspects.collect().is_empty():
        return table
    empty = numbered.filter(pl.all_horizontal(is_empty)).select("row").collect().to_series()
    if not len(empty):
        return table
    table.notes.append(f"{len(empty):,} empty rows were {'read as gaps' if keep else 'left out'}.")
    if keep:
        return table
    return replace(table, frame=numbered.filter(~pl.col("row").is_in(empty.implode())).drop("row"))


def drop_totals(table: RawTable) -> RawTable:
    """Drop a last row that is labelled as a total, and is the sum of a column above it."""
    if table.rows < 4 or table.faults:
        return table
    last = table.frame.slice(table.rows - 1).collect().row(0)
    if not any(map(is_total, last)):
        return table
    if not any(
        _ends_in_its_sum(series) for group in table.in_groups() for series in group.values()
    ):
        return table
    table.notes.append("The last row holds totals, and was left out.")
    return replace(table, frame=table.frame.head(table.rows - 1))


def is_total(value: object) -> bool:
    return isinstance(value, str) and bool(_TOTAL.fullmatch(fold(value)))


def _ends_in_its_sum(series: pl.Series) -> bool:
    for decimal in ".,":
        values = np.nan_to_num(read_series(series, Number("", decimal, is_grouped=True))[0])
        if np.count_nonzero(values[:-1]) > 2 and np.isclose(values[:-1].sum(), values[-1], 1e-3, 0):
            return bool(values[-1])
    return False
