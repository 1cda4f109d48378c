"""Writes tables for download: Parquet, and CSV that a spreadsheet can safely open."""

from pathlib import Path
from typing import Literal

import polars as pl

from fitserve.scoring.spelling import FORMULA, HARMLESS, as_cell
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable, TableFacts

Download = Literal["csv", "parquet"]
CSV_TIME = "%FT%T%.f"


def write_dataset(facts: TableFacts, settings: Settings, form: Download, target: Path) -> None:
    with StoredTable(facts, Store(settings), settings).open_typed() as table:
        frame = table.frame.select(pl.col(key).alias(name) for name, key in table.keys.items())
        write_frame(frame, form, target)


def write_frame(frame: pl.LazyFrame, form: Download, target: Path) -> None:
    if form == "csv":
        for_spreadsheets(frame).sink_csv(target, datetime_format=CSV_TIME)
    else:
        frame.sink_parquet(target, compression="snappy")


def for_spreadsheets(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Do what `as_cell` does to every name and text."""
    columns = []
    for place, (name, dtype) in enumerate(frame.collect_schema().items()):
        column = pl.nth(place)
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            text = column.cast(pl.String)
            is_formula = text.str.contains(FORMULA) & ~text.str.contains(HARMLESS)
            column = pl.when(is_formula).then("'" + text).otherwise(text)
        columns.append(column.alias(name if as_cell(name) == name.strip() else as_cell(name)))
    return frame.select(columns)
