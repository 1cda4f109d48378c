"""Reads an uploaded file into what is stored, apart from the API where it may be costly."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Any, TypeVar

import polars as pl

from fitserve.errors import FitserveError, InvalidTable, TooLarge
from fitserve.processes import Crash, OutOfMemory, OutOfTime, Stopped, Supervisor, count_cores
from fitserve.schemas.datasets import ColumnProfile, ReadOptions, UploadOptions
from fitserve.settings import MIB, Settings
from fitserve.storage import digest_of, sync
from fitserve.tables.files import BINARY_FORMATS, GZIP, first_bytes, open_table
from fitserve.tables.inference import infer_type
from fitserve.tables.levels import as_enum
from fitserve.tables.profiles import profile_column, warn_of
from fitserve.tables.raw import LARGE_BYTES, RawTable, settle
from fitserve.tables.stored import TableFacts
from fitserve.tables.styles import Styles

Result = TypeVar("Result")

_LIGHT_BYTES, _SECONDS_TO_READ = MIB // 4, 900
HELPERS = Supervisor(
    preload=["fitserve.serving.helpers", "fitserve.serving.vetting"],
    turns=Semaphore(max(2, count_cores())),
)


@dataclass(frozen=True)
class Upload:
    """A table that has been read, and is not stored yet."""

    facts: TableFacts
    blobs: dict[str, Path]
    filename: str | None = None


def prepare_upload(source: Path, given: UploadOptions, settings: Settings) -> Upload:
    """Read and type a file, writing its Parquet form beside it."""
    options = ReadOptions(**given.model_dump(exclude={"filename"}))
    is_light = source.stat().st_size <= _LIGHT_BYTES and not is_packed(first_bytes(source), options)
    read = _prepare if is_light else partial(read_apart, _prepare)
    return replace(read(source, options, settings), filename=given.filename)


def is_packed(start: bytes, options: ReadOptions) -> bool:
    """Whether a file with these first four bytes may hold much more than its size."""
    return (
        start.startswith(GZIP)
        or start in BINARY_FORMATS
        or options.format in BINARY_FORMATS.values()
    )


def read_apart(
    read: Callable[..., Result], source: Path, options: ReadOptions, settings: Settings, *more: Any
) -> Result:
    """Read in a child process, where parsing holds no lock of ours and memory has a cap."""
    # The child's scratch files go where they are removed even if it is killed.
    own = settings.model_copy(update={"data_dir": source.parent})
    errors: dict[type[Stopped], Callable[[Stopped], FitserveError]] = {
        Crash: lambda _: InvalidTable(
            "The file is damaged, or unpacks to more than the memory holds."
        ),
        OutOfMemory: lambda cause: TooLarge(
            f"Reading the file {cause}. Send it as CSV or Parquet, or raise "
            "FITSERVE_UPLOAD_MEMORY_BYTES."
        ),
        OutOfTime: lambda cause: TooLarge(f"Reading the file {cause}. Send it as CSV or Parquet."),
    }
    arguments, most = (source, options, own, *more), settings.upload_memory_bytes
    return HELPERS.call(read, arguments, errors, memory_bytes=most, seconds=_SECONDS_TO_READ)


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
    sync(path)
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
