"""The log: kept predictions and outcomes in pages, and counts for drift in slots of time.

A page is a table of many rows in Arrow's format. Writing or reading a row at a time would give
up the GIL for each, which a busy event loop is slow to hand back.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, delete, func, select, tuple_
from sqlalchemy.orm import Session

from fitserve.registry.database import Database, take_lock
from fitserve.registry.records import PageRecord, SlotRecord, VersionRecord, now
from fitserve.scoring.arrays import Array
from fitserve.scoring.profile import CELLS

OUTCOMES = 0
"""The version that a model's outcomes are filed under."""
SLOT = timedelta(minutes=10)
_OPEN_BYTES, _OPEN_TIME = 2**16, timedelta(hours=1)
_ROWS_AT_ONCE, _PAGES_AT_ONCE = 500_000, 500

Name = tuple[str, int]


@dataclass(frozen=True)
class Span:
    since: datetime
    until: datetime


@dataclass
class Totals:
    """What a version's traffic adds up to."""

    counts: Array | None = None
    """Laid out by the artifact's profile."""
    dropped: int = 0
    """Predictions with ids that were not kept."""
    unshadowed: int = 0
    """Rows that it should have scored as a shadow, and did not."""

    def add(self, other: "Totals") -> None:
        if other.counts is not None:
            self.counts = other.counts if self.counts is None else self.counts + other.counts
        self.dropped += other.dropped
        self.unshadowed += other.unshadowed


def append_rows(session: Session, name: Name, rows: pl.DataFrame) -> None:
    """Add rows that have an `id` and a time `at`: to the last page, while that is small."""
    last = select(PageRecord).filter_by(model=name[0], version=name[1])
    take_lock(session, f"page {name}")
    page = session.scalar(last.order_by(PageRecord.serial.desc()).limit(1))
    is_open = page and page.rows < 2000 and page.first_at > now() - _OPEN_TIME
    if page and is_open and len(page.content) + rows.estimated_size() < 2 * _OPEN_BYTES:
        rows = join([_unpack(page.content), rows]).rechunk()
    else:
        session.add(page := PageRecord(model=name[0], version=name[1]))
    page.first_at, page.last_at = rows.select(a=pl.min("at"), b=pl.max("at")).row(0)
    page.rows, page.content = rows.height, rows.write_ipc(None, compression="zstd").getvalue()


def read_rows(
    database: Database, name: Name, span: Span, columns: list[str] | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the rows of a span in runs, from the latest run to the earliest."""
    is_wanted = PageRecord.last_at >= span.since, PageRecord.first_at < span.until
    is_own = PageRecord.model == name[0], PageRecord.version == name[1]
    pages = select(PageRecord.serial, PageRecord.rows).where(*is_own)
    with database.reading() as session:
        listed = list(session.execute(pages.where(*is_wanted).order_by(PageRecord.serial)))
    while listed:
        run: list[int] = []
        rows = 0
        while listed and rows < _ROWS_AT_ONCE and len(run) < _PAGES_AT_ONCE:
            run.append((page := listed.pop()).serial)
            rows += page.rows
        # SQLite gives the serial of a page that was deleted meanwhile to the next, of any model.
        query = select(PageRecord.content).where(*is_own, PageRecord.serial.in_(run))
        with database.reading() as session:
            contents = session.scalars(query.order_by(PageRecord.serial)).all()
        if contents:
            frame = join([_unpack(content, columns) for content in contents])
            yield frame.filter(pl.col("at").is_between(span.since, span.until, closed="left"))


def join(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Stack rows of the log, which need not have the same columns."""
    return pl.concat(frames, how="diagonal_relaxed")


def count_rows(session: Session, model: str | None = None) -> dict[Name, int]:
    """Return the rows that are kept for each version, of one model or of all."""
    names = PageRecord.model, PageRecord.version
    query = select(*names, func.sum(PageRecord.rows)).group_by(*names)
    found = session.execute(query.filter_by(model=model) if model else query)
    return {(name, version): int(rows) for name, version, rows in found}


def add_totals(session: Session, totals: Mapping[Name, Totals]) -> None:
    """Add to the present slot, which all processes share."""
    take_lock(session, "slots")
    start = _slot_of(now())
    names = tuple_(SlotRecord.model, SlotRecord.version)
    present = select(SlotRecord).filter_by(starts_at=start).where(names.in_(list(totals)))
    records = {(record.model, record.version): record for record in session.scalars(present)}
    for name, own in totals.items():
        if not (record := records.get(name)):
            session.add(record := SlotRecord(model=name[0], version=name[1], starts_at=start))
        (total := _as_totals(record)).add(own)
        record.dropped, record.unshadowed = total.dropped, total.unshadowed
        record.counts = (
            b"" if total.counts is None else zlib.compress(total.counts.astype("<i8").tobytes(), 1)
        )


def read_totals(session: Session, name: Name, span: Span) -> Totals:
    """Add up the slots that a span touches."""
    slots = select(SlotRecord).filter_by(model=name[0], version=name[1])
    total = Totals()
    for record in session.scalars(slots.where(*_touches(span)).execution_options(yield_per=100)):
        total.add(_as_totals(record))
    return total


def list_watched(session: Session, span: Span) -> dict[Name, tuple[datetime, int]]:
    """Return the versions that have counts in a span, each with a mark that changes with them."""
    names = SlotRecord.model, SlotRecord.version
    ends = select(
        *names,
        func.min(SlotRecord.starts_at).label("first"),
        func.max(SlotRecord.starts_at).label("last"),
    )
    own = ends.where(*_touches(span)).group_by(*names).subquery()
    is_last = (
        (own.c.model == names[0])
        & (own.c.version == names[1])
        & (own.c.last == SlotRecord.starts_at)
    )
    found = session.execute(select(*names, own.c.first, SlotRecord.counts).join(own, is_last))
    return {
        (model, version): (first, zlib.crc32(counts)) for model, version, first, counts in found
    }


def sweep_log(registry: Database, log: Database) -> None:
    """Delete what has expired, and what was written for a version as it was being deleted."""
    before = now() - timedelta(days=log.settings.log_retention_days)
    with log.writing() as session:
        session.execute(delete(PageRecord).where(PageRecord.last_at < before))
        session.execute(delete(SlotRecord).where(SlotRecord.starts_at < before - SLOT))
    with log.reading() as session:
        names = {
            *count_rows(session),
            *list_watched(session, Span(now() - timedelta(days=1), now())),
        }
    # On SQLite, the lock waits for a restore whose log has come before its versions.
    with registry.writing() as session:
        for model, version in session.execute(select(VersionRecord.model, VersionRecord.version)):
            names -= {(model, version), (model, OUTCOMES)}
    for model, version in names:
        with log.writing() as session:
            forget(session, model=model, version=version)


def forget(session: Session, **names: Any) -> None:
    """Delete all that is kept of a `model`, or of one `version` of it."""
    for table in (PageRecord, SlotRecord):
        session.execute(delete(table).filter_by(**names))


def _touches(span: Span) -> tuple[ColumnElement[bool], ...]:
    return SlotRecord.starts_at > span.since - SLOT, SlotRecord.starts_at < span.until


def _slot_of(moment: datetime) -> datetime:
    return moment - (moment - moment.replace(minute=0, second=0, microsecond=0)) % SLOT


def _as_totals(record: SlotRecord) -> Totals:
    counts = None
    if record.counts:
        counts = np.frombuffer(zlib.decompress(record.counts), "<i8").reshape(-1, CELLS)
    return Totals(counts, record.dropped or 0, record.unshadowed or 0)


def _unpack(content: bytes, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_ipc(BytesIO(content), columns=columns)
