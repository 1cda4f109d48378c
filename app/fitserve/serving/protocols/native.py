"""fitserve's own protocol: `POST /predict/{model}`."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import polars as pl

from fitserve.errors import InvalidRequest, InvalidTable
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.predictions import PredictOptions
from fitserve.scoring.answers import Answer
from fitserve.scoring.reader import Rows
from fitserve.scoring.spelling import spell
from fitserve.serving.kept import name_kept, warn_of_renaming
from fitserve.serving.layouts import as_document, as_table
from fitserve.serving.protocols.bodies import parse_with_numbers, read_table
from fitserve.serving.protocols.calls import DEFAULTS, JSON, THREAD, Call, Reply, dump_json
from fitserve.tables.bodies import is_empty_stream, read_beside
from fitserve.tables.raw import Columns
from fitserve.tables.reading import raw_value
from fitserve.tables.uploads import is_packed
from fitserve.tables.writing import CSV_TIME, for_spreadsheets

CSV, ARROW = b"text/csv", b"application/vnd.apache.arrow.stream"
_TABLE_TYPES = (CSV, ARROW, b"text/tab-separated-values", b"application/x-ndjson")
_JSON_LIST = re.compile(rb"\s*(\[\s*[\[{]|$)")
_QUALITY = re.compile(rb";\s*q=([01](\.\d*)?)")
_MOST_HEADER_BYTES = 3000


def predict(call: Call) -> Reply:
    content, asked, form = call.content(), call.asked(), _choose(call.headers.get(b"accept", b""))
    content_type = call.headers.get(b"content-type", b"")
    kept: Columns = {}
    if content_type != JSON and _is_table(content_type.lower(), content):
        reading = {name: asked.pop(name) for name in ReadOptions.model_fields if name in asked}
        options = _read_query(call, asked, form)
        try:
            if _names_columns(options):
                kept = _read_kept(call, content, validate(ReadOptions, reading), options)
            rows = read_table(call, content, reading)
        except InvalidTable:
            if form is JSON or "ids" in asked or _names_columns(options):
                raise
            if not is_empty_stream(content, call.served.artifact.reader):
                raise
            return _answer_no_rows(call, options, form)
    else:
        rows, options = _read_json(call, content, asked)
        if options is not DEFAULTS and _names_columns(options):
            raise InvalidRequest(
                "`id_column`, `keep` and `keep_all` are for a file. Beside JSON rows, send `ids`."
            )
    if form is JSON:
        answer = call.answer(rows, options)
        document = as_document(answer, call.served.model, call.served.version)
        return Reply(dump_json(document), len(rows.X))
    call.need(THREAD)
    answer = call.answer(rows, options, as_json=False)
    return _as_file(_put_before(kept, answer, options), answer, form)


def _is_table(content_type: bytes, body: bytes) -> bool:
    if content_type.startswith(JSON):
        return False
    # Under curl's default content type, the body itself tells a request from a file.
    return content_type.startswith(_TABLE_TYPES) or not (
        (b"{" in body[:8] and b'"rows"' in body) or _JSON_LIST.match(body)
    )


def _names_columns(options: PredictOptions) -> bool:
    return options.id_column is not None or bool(options.keep) or options.keep_all


def _read_query(call: Call, asked: dict[str, Any], form: bytes) -> PredictOptions:
    """Read the options that come beside a file."""
    if "keep" in asked:
        pairs = parse_qsl(call.query.decode("latin-1"))
        asked["keep"] = [value for name, value in pairs if name == "keep"]
    if "ids" in asked and "id_column" in asked:
        raise InvalidRequest("Give `ids` or `id_column`, not both.")
    options = call.read_options(dict(asked))
    if options.columns:
        raise InvalidRequest("`columns` has no effect on a file, whose header names them.")
    if (options.keep or options.keep_all) and form is JSON:
        raise InvalidRequest("`keep` and `keep_all` need an answer in CSV or Arrow: see `Accept`.")
    return options


def _read_kept(
    call: Call, content: bytes, reading: ReadOptions, options: PredictOptions
) -> Columns:
    """Return the columns to put before the predictions, and give the call its ids."""
    call.need(THREAD)
    if not is_packed(content[:4], reading):
        call.need_to_parse(len(content))
    names = options.keep if options.id_column is None else [*options.keep, options.id_column]
    reader = call.served.artifact.reader
    found = read_beside(content, reading, call.settings, reader, names, is_all=options.keep_all)
    if options.id_column is not None:
        call.read_options({"ids": _as_ids(found[options.id_column])})
    return found if options.keep_all else {name: found[name] for name in options.keep}


def _as_ids(column: pl.Series) -> list[Any]:
    if column.dtype == pl.String or column.dtype.is_integer():
        return column.to_list()
    return [None if value is None else spell(raw_value(value)) for value in column]


def _read_json(call: Call, content: bytes, asked: dict[str, Any]) -> tuple[Rows, PredictOptions]:
    # Records are the likeliest, and gain nothing from a look for numbers.
    has_records = b'[{"' in content[:16]
    document = (
        call.parse_json(content) if has_records else parse_with_numbers(call, content, "/rows")
    )
    if isinstance(document, list):
        document = {"rows": document}
    rows: Any = document.pop("rows", None) if isinstance(document, dict) else None
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
    if not (is_matrix or (isinstance(rows, list) and rows)):
        raise InvalidRequest(
            'The body needs `rows`, a list of at least one row: {"rows": [{"feature": 1}]}. '
            "GET /predict/{model}/example gives a body that works."
        )
    options = call.read_options(asked | document if asked else document)
    reader = call.served.artifact.reader
    return (reader.from_matrix if is_matrix else reader.from_rows)(rows, options.columns), options


@lru_cache(maxsize=64)
def _choose(accept: bytes) -> bytes:
    """Return the media type that an `Accept` header ranks highest, which by default is JSON."""
    best, most = JSON, 0.0
    for entry in accept.lower().split(b","):
        quality = float(match[1]) if (match := _QUALITY.search(entry)) else 1.0
        for form in (JSON, CSV, ARROW):
            if entry.partition(b";")[0].strip() == form and quality > most:
                best, most = form, quality
    return best


def _answer_no_rows(call: Call, options: PredictOptions, form: bytes) -> Reply:
    """The example row shows what the columns would be, and is not counted as served."""
    artifact = call.served.artifact
    example = artifact.reader.from_rows([artifact.example])
    answer = Answer(artifact, example, options, call.threshold)
    call.answer(Rows(example.X[:0], example.raw), DEFAULTS)
    return _as_file(as_table(answer).clear(), answer, form)


def _put_before(kept: Columns, answer: Answer, options: PredictOptions) -> pl.DataFrame:
    table = as_table(answer)
    if not kept:
        return table
    names = name_kept(list(kept), options.keep, table.columns)
    answer.notes += warn_of_renaming(names)
    return pl.DataFrame([*(column.alias(names[name]) for name, column in kept.items()), *table])


def _as_file(table: pl.DataFrame, answer: Answer, form: bytes) -> Reply:
    if form is CSV:
        body = for_spreadsheets(table.lazy()).collect().write_csv(datetime_format=CSV_TIME).encode()
        form += b"; charset=utf-8"
    else:
        # Older Arrow libraries lack the views that Polars would keep text in.
        body = table.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    headers = _warning_header(answer.warnings)
    if answer.threshold is not None:
        headers += ((b"fitserve-threshold", str(float(answer.threshold)).encode()),)
    return Reply(body, table.height, form, headers)


def _warning_header(warnings: list[str]) -> tuple[tuple[bytes, bytes], ...]:
    """A table has no place for warnings. They go as a JSON list, cut to what proxies pass."""
    shown = warnings[:20]
    while len(json.dumps(shown)) > _MOST_HEADER_BYTES:
        shown.pop()
    if len(shown) < len(warnings):
        shown.append(f"{len(warnings) - len(shown):,} more warnings are in the JSON answer.")
    return ((b"fitserve-warnings", json.dumps(shown).encode()),) if shown else ()
