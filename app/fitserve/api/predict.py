"""`/predict`."""

import re
from typing import Annotated, Any
from urllib.parse import parse_qsl

import orjson
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import parse_json
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import Reference, TheService, shown
from fitserve.errors import InvalidRequest
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.predictions import PredictExample, Prediction, PredictOptions, PredictRequest
from fitserve.serving import example
from fitserve.serving.answers import answer
from fitserve.serving.service import Service
from fitserve.serving.versions import Served
from fitserve.tables.reading import raw_value, read_matrix
from fitserve.tables.uploads import read_body

router = APIRouter(prefix="/predict", tags=["prediction"])

# Below both of these, about a millisecond's work, a request stays on the event loop.
_LIGHT_BYTES = 65_536
_LIGHT_COST = 5_000_000
_DEFAULTS = PredictOptions()
_TABLE_TYPES = (b"text/csv", b"text/tab-separated-values", b"application/x-ndjson")
_JSON_LIST = re.compile(rb"\s*(\[\s*[\[{]|$)")
_TABLES = {
    "text/csv": {
        "schema": {"type": "string"},
        "examples": shown(f"{','.join(example.ROW)}\n{','.join(map(str, example.ROW.values()))}\n"),
    },
    "application/vnd.apache.arrow.stream": {"schema": FILE},
}


@router.post(
    "/{model}",
    summary="Predict from raw rows",
    response_model=Prediction,
    openapi_extra=takes(PredictRequest, {"rows": [example.ROW]}, _TABLES),
)
async def predict(
    request: Request, service: TheService, model: Reference, _: Annotated[PredictOptions, Query()]
) -> Response:
    """Options go in the JSON body or in the query.

    An unseen level is scored as a typical row. It, and a number far outside the training
    range, are named in `warnings`.
    """
    # The gate calls `answer_request` itself, ahead of the router.
    headers, query = dict(request.scope["headers"]), request.scope["query_string"]
    content = await answer_request(service, model, await request.body(), headers, query)
    return Response(content, media_type="application/json")


@router.get("/{model}/example", summary="Get a body that this version can predict from")
def get_example(service: TheService, model: Reference) -> PredictExample:
    """Its row holds the median of each number and the commonest level of each category."""
    return PredictExample(rows=[service.versions.get(model).artifact.example])


async def answer_request(
    service: Service, reference: str, body: bytes, headers: dict[bytes, bytes], query: bytes
) -> bytes:
    versions = service.versions
    served = versions.loaded(reference) or await run_in_threadpool(versions.get, reference)
    asked = dict(parse_qsl(query.decode("latin-1"))) if query else {}
    if _is_table(headers.get(b"content-type", b"").lower(), body):
        return await run_in_threadpool(_answer_table, service, served, body, asked)
    if len(body) > _LIGHT_BYTES:
        return await run_in_threadpool(lambda: _answer_rows(served, *_parse(body, asked)))
    rows, options = _parse(body, asked)
    if options.explain or len(rows) * served.artifact.cost > _LIGHT_COST:
        return await run_in_threadpool(_answer_rows, served, rows, options)
    return _answer_rows(served, rows, options)


def _is_table(content_type: bytes, body: bytes) -> bool:
    if content_type.startswith((b"application/json", *_TABLE_TYPES)):
        return not content_type.startswith(b"application/json")
    # Under curl's default content type, the body itself tells a request from a file.
    return not ((b"{" in body[:8] and b'"rows"' in body) or _JSON_LIST.match(body))


def _parse(body: bytes, asked: dict[str, str]) -> tuple[list[Any], PredictOptions]:
    document = parse_json(body)
    document = {"rows": document} if isinstance(document, list) else document
    rows = document.pop("rows", None) if isinstance(document, dict) else None
    if not (rows and isinstance(rows, list)):
        raise InvalidRequest(
            'The body needs `rows`, a list of at least one row: {"rows": [{"feature": 1}]}. '
            "GET /predict/{model}/example gives a body that works."
        )
    return rows, validate(PredictOptions, asked | document) if asked or document else _DEFAULTS


def _answer_rows(served: Served, rows: list[Any], options: PredictOptions) -> bytes:
    reader = served.artifact.reader
    values = reader.flatten(rows, options.columns)
    X = reader.read(values)
    return _dump(answer(served, X, lambda row, place: values[row * X.shape[1] + place], options))


def _answer_table(service: Service, served: Served, body: bytes, asked: dict[str, str]) -> bytes:
    reading = validate(
        ReadOptions, {name: asked.pop(name) for name in ReadOptions.model_fields if name in asked}
    )
    options = validate(PredictOptions, asked)
    with service.settings.scratch_file() as path:
        path.write_bytes(body)
        found = read_body(path, reading, service.settings, list(served.artifact.reader.columns))

    def raw(row: int, place: int) -> object:
        return raw_value(found.table[found.columns[place].name][row])

    fields = answer(served, read_matrix(found.table, found.columns), raw, options)
    fields["warnings"] += found.notes
    return _dump(fields)


def _dump(fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
