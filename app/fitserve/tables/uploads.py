"""Reads an uploaded file into what is stored, apart from the API where it may be costly."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from fitserve.errors import InvalidTable, TooLarge
from fitserve.processes import Crash, OutOfMemory, Supervisor
from fitserve.schemas.datasets import ColumnProfile, ReadOptions
from fitserve.scoring.columns import Column
from fitserve.scoring.reader import match_names
from fitserve.settings import MIB, Settings
from fitserve.storage import digest_of
from fitserve.tables.files import BINARY_FORMATS, GZIP, first_bytes, open_table
from fitserve.tables.inference import infer_type
from fitserve.tables.levels import as_enum
from fitserve.tables.profiles import profile_column, warn_of
from fitserve.tables.raw import LARGE_BYTES, Columns, RawTable, settle
from fitserve.tables.stored import TableFacts
from fitserve.tables.styles import Styles

Result = TypeVar("Result")

# How Zstandard and LZ4 frames begin.
_COMPRESSED_FRAMES = (b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_LIGHT_BYTES = MIB // 4
_helpers = Supervisor(preload=[__name__])


@dataclass(frozen=True)
class Upload:
    """A table that has been read, and is not stored yet."""

    facts: TableFacts
    blobs: dict[str, Path]


@dataclass(frozen=True)
class Body:
    """The columns that a version needs from a file, and the rules to read them by."""

    table: Columns
    columns: list[Column]
    notes: list[str]


def prepare_upload(source: Path, options: ReadOptions, settings: Settings) -> Upload:
    """Read and type a file, writing its Parquet form beside it."""
    is_light = source.stat().st_size <= _LIGHT_BYTES and not _is_packed(source, options)
    return (
        _prepare(source, options, settings)
        if is_light
        else _apart(_prepare, source, options, settings)
    )


def read_body(
    source: Path, options: ReadOptions, settings: Settings, columns: list[Column]
) -> Body:
    # Arrow is the quick way to send a batch, and holds no more than it seems unless compressed.
    is_arrow = BINARY_FORMATS.get(first_bytes(source)) == "arrow"
    is_plain_arrow = is_arrow and not any(map(source.read_bytes().__contains__, _COMPRESSED_FRAMES))
    if _is_packed(source, options) and not is_plain_arrow:
        return _apart(_read_body, source, options, settings, columns)
    return _read_body(source, options, settings, columns)


def _is_packed(source: Path, options: ReadOptions) -> bool:
    start = first_bytes(source)
    return (
        start.startswith(GZIP)
        or start in BINARY_FORMATS
        or options.format in BINARY_FORMATS.values()
    )


def _apart(
    read: Callable[..., Result], source: Path, options: ReadOptions, settings: Settings, *more: Any
) -> Result:
    """Read in a child process, where parsing holds no lock of ours and memory has a cap."""
    # The child's scratch files go where they are removed even if it is killed.
    own = settings.model_copy(update={"data_dir": source.parent})
    try:
        result = _helpers.run(
            read, (source, options, own, *more), memory_bytes=settings.upload_memory_bytes
        )
    except OutOfMemory as error:
        raise TooLarge(
            f"Reading the file passed the limit of {settings.upload_memory_bytes // MIB:,} MiB of "
            "memory. Send it as CSV or Parquet, or raise FITSERVE_UPLOAD_MEMORY_BYTES."
        ) from error
    except Crash as error:
        raise InvalidTable(
            "The file is damaged, or unpacks to more than the memory holds."
        ) from error
    assert result is not None
    return result


def _read_body(
    source: Path, options: ReadOptions, settings: Settings, columns: list[Column]
) -> Body:
    wanted = list(dict.fromkeys(column.name for column in columns))
    with open_table(
        source, options, settings, max_bytes=settings.max_body_bytes, spelt=True, wanted=len(wanted)
    ) as raw:
        found = raw.columns(match_names(wanted, raw.keys, "The table"))
        table = dict(zip(wanted, found.values(), strict=True))
        styles = Styles(options, raw)
        return Body(
            table, [styles.adapt(column, table[column.name]) for column in columns], raw.notes
        )


def _prepare(source: Path, options: ReadOptions, settings: Settings) -> Upload:
    parquet = source.with_suffix(".parquet")
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(_flush_and_hash, source)
        with open_table(
            source, options, settings, max_bytes=settings.max_upload_bytes, spelt=False
        ) as raw:
            profiles = _write_typed(raw, Styles(options, raw), parquet)
            rows, warnings = raw.rows, raw.notes
    source_blob, table_blob = hashing.result(), digest_of(parquet)
    warnings += [warning for column in profiles for warning in warn_of(column)]
    identity = source_blob + options.model_dump_json(exclude_defaults=True)
    facts = TableFacts(
        id=digest_of(identity.encode())[:24],
        rows=rows,
        columns=profiles,
        warnings=warnings,
        options=options,
        source_blob=source_blob,
        table_blob=table_blob,
    )
    return Upload(facts, {source_blob: source, table_blob: parquet})


def _flush_and_hash(path: Path) -> str:
    """Get the waiting for the disk done while the table is being read."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return digest_of(path)


def _write_typed(raw: RawTable, styles: Styles, target: Path) -> list[ColumnProfile]:
    """Type a few columns at a time, and write them all, named by their places."""
    profiles: list[ColumnProfile] = []
    frames: list[pl.LazyFrame] = []
    same = []
    held = 0.0
    for group in raw.in_groups():
        changed = {}
        for name, series in group.items():
            typed, place = infer_type(name, series, styles), str(len(profiles))
            profiles.append(profile_column(name, series, typed, has_types=not raw.separator))
            if profiles[-1].type == "category":
                changed[place] = as_enum(typed.series)
            elif profiles[-1].type == "text":
                changed[place] = typed.series.cast(pl.String)
            elif typed.series is series:
                same.append(pl.col(raw.keys[name]).alias(place))
            else:
                changed[place] = typed.series
        if changed:
            held += (frame := pl.DataFrame(changed)).estimated_size()
            spill = target.with_name(f"columns-{len(frames)}") if held > 4 * LARGE_BYTES else None
            frames.append(settle(frame.lazy(), spill))
    frames += [raw.frame.select(same)] if same else []
    whole = pl.concat(frames, how="horizontal").select(map(str, range(len(profiles))))
    whole.sink_parquet(target, compression="lz4", statistics=False)
    return profiles
