"""A dataset at rest: the upload as it came, and its typed columns as Parquet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl
from pydantic import BaseModel

from fitserve.errors import Conflict
from fitserve.schemas.datasets import ColumnProfile, ColumnType, ReadOptions
from fitserve.scoring.columns import Column, Date, Number, spans
from fitserve.scoring.reader import match_names
from fitserve.settings import Settings
from fitserve.storage import Store, verify
from fitserve.tables.files import open_table
from fitserve.tables.raw import Columns, RawTable

_TYPES: dict[type, ColumnType] = {Number: "number", Date: "datetime"}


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

    def match(self, columns: Sequence[Column]) -> tuple[dict[str, str], dict[str, ColumnType]]:
        """Return this table's name for each of a version's names, and the types to read by."""
        wanted = list(spans(columns))
        names = dict(zip(wanted, match_names(wanted, self.profiles, "The dataset"), strict=True))
        return names, {names[one.name]: _TYPES.get(type(one), "category") for one in columns}

    def typed(self, names: Iterable[str], limit: int | None = None) -> Columns:
        """Return columns in their inferred types."""
        names = list(names)
        if not names:
            return {}
        # A glance at the first rows should not cost a pass over all of them.
        with self.open_typed(is_verified=not limit) as table:
            return table.columns(names, limit)

    def suited(self, types: Mapping[str, ColumnType]) -> Columns:
        """Return columns to be read as these types: typed if that loses nothing, or else raw."""
        found = self.typed(name for name, kind in types.items() if self.suits(name, kind))
        if rest := [name for name in types if name not in found]:
            with self.open_spelt(rest) as raw:
                found |= raw.columns(rest)
        return {name: found[name] for name in types}

    def suits(self, name: str, kind: ColumnType) -> bool:
        """Whether a typed column has all that reading it as this type needs."""
        own = self.profiles[name]
        return not own.strays and (own.type == kind or {own.type, kind} <= {"category", "text"})

    @contextmanager
    def open_typed(self, *, is_verified: bool = True) -> Iterator[RawTable]:
        """The typed columns. A damaged file is an error by the time that the block ends."""
        keys = {name: str(place) for place, name in enumerate(self.profiles)}
        digest = self.facts.table_blob
        with self._store.as_file(digest) as path, ThreadPoolExecutor(1) as pool:
            check = pool.submit(verify, digest, path) if is_verified else None
            try:
                scan = pl.scan_parquet(path, glob=False)
                # A batch's result is its own source, and so has names where others have places.
                if digest == self.facts.source_blob:
                    scan = scan.select(**{key: pl.nth(int(key)) for key in keys.values()})
                yield RawTable(scan, keys)
            finally:
                if check:
                    check.result()

    @contextmanager
    def open_spelt(self, names: list[str]) -> Iterator[RawTable]:
        """The table as the upload spelt it, for reading these columns as another type."""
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
                yield raw
