"""A dataset at rest: the upload as it came, and its typed columns as Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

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


@dataclass(frozen=True)
class OpenTable:
    """A stored table in both of its forms."""

    typed: RawTable
    spelt: RawTable

    def read(
        self, is_typed: Mapping[str, bool], limit: int | None = None, start: int = 0
    ) -> Columns:
        """Return these columns, each either typed or as it was spelt."""
        found = self.typed.columns((name for name in is_typed if is_typed[name]), limit, start)
        found |= self.spelt.columns((name for name in is_typed if name not in found), limit, start)
        return {name: found[name] for name in is_typed}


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

    def read_as(self, columns: Sequence[Column]) -> Columns:
        """Return what a version needs to read these columns, under its names for them."""
        names, types = self.match(columns)
        found = self.suited(types)
        return {name: found[own] for name, own in names.items()}

    def head(self, limit: int) -> Columns:
        """Return the first rows, in their inferred types."""
        # A glance at them should not cost a pass over all the others.
        with self.open_typed(is_verified=False) as table:
            return table.columns(self.profiles, limit)

    def suited(self, types: Mapping[str, ColumnType]) -> Columns:
        """Return columns to be read as these types: typed if that loses nothing, or else raw."""
        is_typed = self.suits(types)
        with self.open_for(is_typed) as table:
            return table.read(is_typed)

    def suits(self, types: Mapping[str, ColumnType]) -> dict[str, bool]:
        """Return whether each typed column has all that reading it as its given type needs."""

        def is_enough(own: ColumnProfile, kind: ColumnType) -> bool:
            return not own.strays and (own.type == kind or {own.type, kind} <= {"category", "text"})

        return {name: is_enough(self.profiles[name], kind) for name, kind in types.items()}

    @contextmanager
    def open_for(self, *readings: Mapping[str, bool]) -> Iterator[OpenTable]:
        """The table, ready for these arguments of `read`. The upload is parsed only if need be."""
        rest = [name for is_typed in readings for name in is_typed if not is_typed[name]]
        with (
            self.open_typed() as typed,
            self._open_spelt(rest) if rest else nullcontext(typed) as spelt,
        ):
            yield OpenTable(typed, spelt)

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
    def _open_spelt(self, names: list[str]) -> Iterator[RawTable]:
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
