"""A dataset at rest: the upload as it came, and its typed columns as Parquet."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import polars as pl
from pydantic import BaseModel

from fitserve.errors import Conflict
from fitserve.schemas.datasets import ColumnProfile, ColumnType, ReadOptions
from fitserve.settings import Settings
from fitserve.storage import Store, verify
from fitserve.tables.files import open_table
from fitserve.tables.raw import Columns


class TableFacts(BaseModel):
    """What the registry keeps about a stored table."""

    id: str
    rows: int
    columns: list[ColumnProfile]
    warnings: list[str]
    options: ReadOptions
    source_blob: str
    table_blob: str


class StoredTable:
    def __init__(self, facts: TableFacts, store: Store, settings: Settings) -> None:
        self.facts = facts
        self.profiles = {column.name: column for column in facts.columns}
        self._store = store
        self._settings = settings

    def typed(self, names: Iterable[str], limit: int | None = None) -> Columns:
        """Return columns in their inferred types."""
        places = {name: str(place) for place, name in enumerate(self.profiles)}
        wanted = {name: places[name] for name in names}
        if not wanted:
            return {}
        digest = self.facts.table_blob
        with self._store.as_file(digest) as path, ThreadPoolExecutor(1) as pool:
            # A glance at the first rows should not cost a pass over all of them.
            check = None if limit else pool.submit(verify, digest, path)
            try:
                frame = pl.read_parquet(path, columns=[*wanted.values()], n_rows=limit, glob=False)
            finally:
                if check:
                    check.result()
        return {name: frame[place].alias("") for name, place in wanted.items()}

    def suited(self, types: Mapping[str, ColumnType]) -> Columns:
        """Return columns to be read as these types: typed if that loses nothing, or else raw."""
        levels = {"category", "text"}
        typed = self.typed(
            name
            for name, kind in types.items()
            if (own := self.profiles[name]).type == kind or {own.type, kind} <= levels
            if not own.strays
        )
        spelt = self._spelt([name for name in types if name not in typed])
        return {name: typed[name] if name in typed else spelt[name] for name in types}

    def _spelt(self, names: list[str]) -> Columns:
        """Return columns as the upload spelt them, for reading them as another type."""
        if not names:
            return {}
        # The limits were met at the upload, and may have been lowered since.
        unlimited = self._settings.model_copy(update={"max_columns": 2**62})
        with self._store.as_file(self.facts.source_blob) as path:
            verify(self.facts.source_blob, path)
            with open_table(
                path, self.facts.options, unlimited, max_bytes=2**62, spelt=True
            ) as raw:
                if raw.rows != self.facts.rows or not raw.keys.keys() >= set(names):
                    raise Conflict(
                        "This release reads the dataset's file differently. Upload it again."
                    )
                return raw.columns(names)
