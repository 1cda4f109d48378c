"""A dataset at rest: the upload as it came, and its typed columns as Parquet."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from fitserve.schemas.datasets import ColumnProfile, ColumnType, ReadOptions
from fitserve.settings import Settings
from fitserve.storage import Store, digest_of, verify
from fitserve.tables.files import read_file
from fitserve.tables.inference import infer_types
from fitserve.tables.raw import Columns


class TableFacts(BaseModel):
    """What the registry keeps about a stored table."""

    id: str
    rows: int
    columns: list[ColumnProfile]
    options: ReadOptions
    source_blob: str
    table_blob: str


@dataclass(frozen=True)
class Upload:
    """A table that has been read, and is not stored yet."""

    facts: TableFacts
    blobs: dict[str, Path]


def prepare_upload(source: Path, options: ReadOptions, settings: Settings) -> Upload:
    """Read and type a file, writing its Parquet form beside it."""
    raw = read_file(source, options, settings, max_bytes=settings.max_upload_bytes)
    typed, profiles = infer_types(raw, options.decimal)
    parquet = source.with_suffix(".parquet")
    # Columns go by their places, so that no name can mean anything to Polars.
    pl.DataFrame({str(place): s for place, s in enumerate(typed.values())}).write_parquet(parquet)
    source_blob, table_blob = digest_of(source), digest_of(parquet)
    identity = source_blob + options.model_dump_json(exclude_defaults=True)
    facts = TableFacts(
        id=digest_of(identity.encode())[:24],
        rows=raw.rows,
        columns=profiles,
        options=options,
        source_blob=source_blob,
        table_blob=table_blob,
    )
    return Upload(facts, {source_blob: source, table_blob: parquet})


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
        return {name: typed[name] if name in typed else self._raw[name] for name in types}

    @cached_property
    def _raw(self) -> Columns:
        """The columns as the upload spelt them, for reading one as another type."""
        with self._store.as_file(self.facts.source_blob) as path:
            verify(self.facts.source_blob, path)
            # The limits were met at the upload, and may have been lowered since.
            unlimited = self._settings.model_copy(update={"max_columns": 2**62})
            return read_file(path, self.facts.options, unlimited, max_bytes=2**62).columns
