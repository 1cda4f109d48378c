"""Batch prediction: a stored table in, a run of rows at a time, and a new stored table out."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from threadpoolctl import threadpool_limits

from fitserve.errors import InvalidRequest, TooLarge, counting_from, quote, suggest
from fitserve.processes import count_cores
from fitserve.schemas.datasets import ColumnProfile, ReadOptions
from fitserve.schemas.predictions import BatchRequest
from fitserve.scoring.answers import Answer, most_explained, refuse_surprises, row_cost
from fitserve.scoring.archive import load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.reader import Surprise
from fitserve.serving.kept import name_kept, warn_of_renaming
from fitserve.serving.layouts import as_table
from fitserve.settings import Settings
from fitserve.storage import Store, digest_of
from fitserve.tables.inference import Typed
from fitserve.tables.profiles import profile_column
from fitserve.tables.raw import RawTable
from fitserve.tables.reading import read_rows
from fitserve.tables.stored import StoredTable, TableFacts
from fitserve.tables.uploads import Upload

_CELLS_AT_ONCE = 4_000_000
# In multiplications: a few seconds, so that progress shows.
_COST_AT_ONCE = 3e10


def check_batch(
    artifact: Artifact, table: StoredTable, request: BatchRequest, settings: Settings
) -> tuple[dict[str, str], list[str]]:
    """Refuse what can be known to fail. Return each kept column's new name, and the answer's."""
    table.match(artifact.reader.columns)
    for name in request.keep:
        if name not in table.profiles:
            advice = suggest(name, table.profiles)
            raise InvalidRequest(f"`keep` names {quote(name)}, which the dataset lacks. {advice}")
    rows = artifact.reader.from_rows([artifact.example])
    names = as_table(Answer(artifact, rows, request.model_copy(update={"strict": False}))).columns
    keep = name_kept(list(table.profiles) if request.keep_all else [], request.keep, names)
    if len(names) + len(keep) > settings.max_columns:
        raise TooLarge(
            f"The result would have over {settings.max_columns:,} columns. Set a small `top_k`."
        )
    return keep, names


def predict_dataset(
    settings: Settings,
    artifact_blob: str,
    request: BatchRequest,
    facts: TableFacts,
    target: Path,
    report: Callable[[float], None],
) -> Upload:
    """Write the result to `target`, and whatever else is needed to its folder."""
    store = Store(settings)
    artifact = load_artifact(store.get(artifact_blob))
    table = StoredTable(facts, store, settings.model_copy(update={"data_dir": target.parent}))
    keep, answered = check_batch(artifact, table, request, settings)
    # A kept column is for finding the row again, so it must not have lost any value.
    is_intact = {
        name: not (table.profiles[name].strays or table.profiles[name].respelt) for name in keep
    }
    names, types = table.match(artifact.reader.columns)
    is_suited = table.suits(types)

    size = _CELLS_AT_ONCE // (len(artifact.reader.columns) + len(keep) + len(answered))
    size = min(size, int(_COST_AT_ONCE / row_cost(artifact, request)))
    size = max(1, min(size, most_explained(artifact)) if request.explain else size)
    starts = range(0, facts.rows, size)
    with ExitStack() as stack:
        source = stack.enter_context(table.open_for(is_suited, is_intact))

        def score(start: int) -> tuple[list[Surprise], list[str]]:
            found = source.read(is_suited, size, start)
            with counting_from(start):
                inputs = {name: found[own] for name, own in names.items()}
                answer = Answer(artifact, read_rows(inputs, artifact.reader.columns), lenient)
            own = source.read(is_intact, size, start)
            kept = [column.alias(keep[name]) for name, column in own.items()]
            pl.DataFrame([*kept, *as_table(answer, as_codes=True)]).write_ipc(
                target.with_name(f"part-{start}")
            )
            return answer.surprises, answer.notes

        lenient = request.model_copy(update={"strict": False})
        stack.enter_context(threadpool_limits(1, "blas"))
        pool = ThreadPoolExecutor(min(count_cores(), 8))
        stack.callback(pool.shutdown, cancel_futures=True)
        surprises: dict[str, Surprise] = {}
        notes: dict[str, None] = {}
        for start, (found, said) in zip(starts, pool.map(score, starts), strict=True):
            _merge(surprises, found, start)
            notes |= dict.fromkeys(said)
            if surprises and request.strict:
                raise refuse_surprises([*surprises.values()])
            report(0.8 * min(start + size, facts.rows) / facts.rows)

    parts = pl.scan_ipc([target.with_name(f"part-{start}") for start in starts], glob=False)
    parts.sink_parquet(target, compression="lz4", statistics=False)
    report(0.9)
    digest = digest_of(target)
    known = {new: table.profiles[name] for name, new in keep.items() if is_intact[name]}
    result = TableFacts(
        id=digest[:24],
        rows=facts.rows,
        columns=_profile(target, known),
        warnings=[*warn_of_renaming(keep), *map(str, surprises.values()), *notes],
        options=ReadOptions(),
        source_blob=digest,
        table_blob=digest,
    )
    return Upload(result, {digest: target})


def _merge(surprises: dict[str, Surprise], found: list[Surprise], start: int) -> None:
    for one in found:
        one.row += start
        if (first := surprises.setdefault(one.column.name, one)) is not one:
            first.count += one.count


def _profile(path: Path, known: dict[str, ColumnProfile]) -> list[ColumnProfile]:
    """Describe the columns a few at a time, in the types that they have, inferring nothing."""
    scan = pl.scan_parquet(path, glob=False)
    names = scan.collect_schema().names()
    places = {name: place for place, name in enumerate(names) if name not in known}
    frame = scan.select(**{str(place): pl.nth(place) for place in places.values()})
    profiles = {name: one.model_copy(update={"name": name}) for name, one in known.items()}
    for group in RawTable(frame, {name: str(at) for name, at in places.items()}).in_groups():
        for name, series in group.items():
            profiles[name] = profile_column(name, series, Typed(series), has_types=True)
    return [profiles[name] for name in names]
