"""fitserve's own protocol: `POST /predict/{model}`."""

import json
import re
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from fitserve.errors import InvalidRequest
from fitserve.schemas.predictions import PredictOptions
from fitserve.scoring.reader import Rows
from fitserve.serving.answers import Answer
from fitserve.serving.layouts import as_document, as_table
from fitserve.serving.protocols.bodies import parse_with_numbers, read_table
from fitserve.serving.protocols.calls import JSON, THREAD, Call, Reply, dump_json
from fitserve.tables.writing import for_spreadsheets

CSV, ARROW = b"text/csv", b"application/vnd.apache.arrow.stream"
_TABLE_TYPES = (CSV, ARROW, b"text/tab-separated-values", b"application/x-ndjson")
_JSON_LIST = re.compile(rb"\s*(\[\s*[\[{]|$)")
_QUALITY = re.compile(rb";\s*q=([01](\.\d*)?)")
_MOST_HEADER_BYTES = 3000


def predict(call: Call) -> Reply:
    content, asked, form = call.content(), call.asked(), _choose(call.headers.get(b"accept", b""))
    content_type = call.headers.get(b"content-type", b"")
    if content_type != JSON and _is_table(content_type.lower(), content):
        rows = read_table(call, content, asked)
        if (options := call.read_options(asked)).columns:
            raise InvalidRequest("`columns` has no effect on a file, whose header names them.")
    else:
        rows, options = _read_json(call, content, asked)
    if form is JSON:
        answer = call.answer(rows, options)
        document = as_document(answer, call.served.model, call.served.version)
        return Reply(dump_json(document), len(rows.X))
    call.need(THREAD)
    return _as_file(call.answer(rows, options, as_json=False), form)


def _is_table(content_type: bytes, body: bytes) -> bool:
    if content_type.startswith(JSON):
        return False
    # Under curl's default content type, the body itself tells a request from a file.
    return content_type.startswith(_TABLE_TYPES) or not (
        (b"{" in body[:8] and b'"rows"' in body) or _JSON_LIST.match(body)
    )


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


def _as_file(answer: Answer, form: bytes) -> Reply:
    table = as_table(answer)
    if form is CSV:
        body = for_spreadsheets(table.lazy()).collect().write_csv().encode()
        form += b"; charset=utf-8"
    else:
        # Older Arrow libraries lack the views that Polars would keep text in.
        body = table.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    return Reply(body, table.height, form, _warning_header(answer.warnings))


def _warning_header(warnings: list[str]) -> tuple[tuple[bytes, bytes], ...]:
    """A table has no place for warnings. They go as a JSON list, cut to what proxies pass."""
    shown = warnings[:20]
    while len(json.dumps(shown)) > _MOST_HEADER_BYTES:
        shown.pop()
    if len(shown) < len(warnings):
        shown.append(f"{len(warnings) - len(shown):,} more warnings are in the JSON answer.")
    return ((b"fitserve-warnings", json.dumps(shown).encode()),) if shown else ()
