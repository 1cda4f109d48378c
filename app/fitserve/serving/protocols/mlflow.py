"""The protocol of MLflow's scoring server: `POST /mlflow/{model}/invocations`."""

from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, quote, quote_all
from fitserve.scoring.reader import Reader, Rows
from fitserve.serving.protocols.bodies import parse_with_numbers, read_table
from fitserve.serving.protocols.calls import Call, Reply, dump_json

_PAYLOADS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_NUMBERS = ("/dataframe_split/data", "/instances", "/inputs")
_FILES = (b"text/csv", b"application/vnd.apache.")


def invoke(call: Call) -> Reply:
    content, params, artifact = call.content(), call.asked(), call.served.artifact
    if call.headers.get(b"content-type", b"").lower().startswith(_FILES):
        rows = read_table(call, content, params)
    else:
        document = parse_with_numbers(call, content, *_NUMBERS, takes_nan=True)
        kinds = [kind for kind in _PAYLOADS if isinstance(document, dict) and kind in document]
        if len(kinds) != 1:
            raise InvalidRequest(f"The body must be an object with one of {quote_all(_PAYLOADS)}.")
        if not isinstance(given := document.get("params") or {}, dict):
            raise InvalidRequest("`params` must be a JSON object.")
        rows, params = _read(artifact.reader, kinds[0], document[kinds[0]]), params | given

    method = params.get("predict_method", "predict")
    if method not in ("predict", "predict_proba")[: 2 if artifact.classes else 1]:
        raise InvalidRequest(
            f"`predict_method` is {quote(method)}. It may be `predict`, or for a version with "
            "classes `predict_proba`."
        )
    answer = call.answer(rows, call.pick_options(params))
    if method == "predict":
        fields = {"predictions": answer.values()}
    else:
        fields = {"predictions": answer.probabilities, "classes": artifact.classes}
    if warnings := answer.warnings:
        fields["warnings"] = warnings
    return Reply(dump_json(fields), len(rows.X))


def _read(reader: Reader, kind: str, payload: Any) -> Rows:
    header = None
    if kind == "dataframe_split":
        if not (isinstance(payload, dict) and payload.keys() <= {"data", "columns", "index"}):
            raise InvalidRequest(
                "`dataframe_split` takes `data`, and may take `columns` and `index`."
            )
        header, payload = _header(payload.get("columns"), reader), payload.get("data")
    elif kind == "inputs" and isinstance(payload, dict):
        table = {name: one if isinstance(one, list) else [one] for name, one in payload.items()}
        return reader.from_columns(table, "`inputs`")

    if not (isinstance(payload, list | np.ndarray) and len(payload)):
        raise InvalidRequest(f"`{kind}` must hold a list of at least one row.")
    width = len(reader.order if header is None else header)
    if isinstance(payload, np.ndarray):
        if payload.ndim == 1:
            payload = payload[:, None] if width == 1 else payload[None]
        return reader.from_matrix(payload, header)
    if not isinstance(payload[0], list | dict):
        # Plain values are rows of the only feature, or else one row.
        payload = [[value] for value in payload] if width == 1 else [payload]
    return reader.from_rows(payload, header)


def _header(columns: Any, reader: Reader) -> list[str] | None:
    if columns is None:
        return None
    if not (isinstance(columns, list) and columns and {*map(type, columns)} <= {str, int}):
        raise InvalidRequest("`columns` must be a list of names.")
    names = list(map(str, columns))
    # A frame that was made from an array has its columns' places for names.
    is_unnamed = columns == list(range(len(columns))) and not reader.spans.keys() <= set(names)
    return None if is_unnamed or names == reader.order else names
