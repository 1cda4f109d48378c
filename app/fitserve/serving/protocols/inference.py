"""The Open Inference Protocol, version 2, as KServe, Triton and MLServer speak it over REST."""

import zlib
from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, MalformedBody, quote, quote_all
from fitserve.schemas.base import LONGEST_TEXT
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Number
from fitserve.scoring.reader import Reader, Rows
from fitserve.serving.protocols.bodies import parse_with_numbers
from fitserve.serving.protocols.calls import JSON, Call, Reply, dump_json
from fitserve.serving.protocols.tensors import Tensor, pack, parameters_of, read_tensors

_HEADER_LENGTH = b"inference-header-content-length"
_LABEL_TYPES = {bool: "BOOL", int: "INT64", str: "BYTES"}
# zlib's numbers for the two wrappers.
_WRAPPERS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}


def describe_inputs(artifact: Artifact) -> list[dict[str, Any]]:
    reader = artifact.reader
    are_numbers = {column.name: isinstance(column, Number) for column in reader.columns}
    return [
        {"name": name, "datatype": "FP64" if is_number else "BYTES", "shape": [-1]}
        for name, is_number in are_numbers.items()
    ]


def describe_outputs(artifact: Artifact) -> list[dict[str, Any]]:
    if not (classes := artifact.classes):
        shape = [-1] if len(artifact.targets) == 1 else [-1, len(artifact.targets)]
        return [{"name": "predict", "datatype": "FP64", "shape": shape}]
    kinds = set(map(type, classes))
    datatype = _LABEL_TYPES.get(kinds.pop(), "FP64") if len(kinds) == 1 else "FP64"
    return [
        {"name": "predict", "datatype": datatype, "shape": [-1]},
        {"name": "predict_proba", "datatype": "FP64", "shape": [-1, len(classes)]},
    ]


def infer(call: Call) -> Reply:
    content, artifact = call.content(), call.served.artifact
    length = call.headers.get(_HEADER_LENGTH, b"%d" % len(content))
    if not (length.isdigit() and len(length) < 19 and int(length) <= len(content)):
        raise MalformedBody("Inference-Header-Content-Length must be a length within the body.")
    request = parse_with_numbers(call, content[: int(length)], "/inputs/0/data", takes_nan=True)
    if not isinstance(request, dict):
        raise InvalidRequest("The body must be a JSON object with `inputs`.")
    tensors = read_tensors(call, request.get("inputs"), memoryview(content)[int(length) :])
    rows, parameters = _read(artifact.reader, tensors), parameters_of(request)
    outputs = _choose_outputs(artifact, request, parameters)
    as_json = not all(is_binary for _, is_binary in outputs)
    answer = call.answer(rows, call.pick_options(call.asked() | parameters), as_json=as_json)

    blocks = []
    for output, is_binary in outputs:
        values = answer.values() if output["name"] == "predict" else answer.probabilities
        output["shape"][0] = len(rows.X)
        if is_binary:
            blocks.append(pack(values, output["datatype"]))
            output.setdefault("parameters", {})["binary_data_size"] = len(blocks[-1])
        else:
            output["data"] = values.ravel() if isinstance(values, np.ndarray) else values
    document: dict[str, Any] = {
        "model_name": call.served.model,
        "model_version": str(call.served.version),
        "outputs": [output for output, _ in outputs],
    }
    if isinstance(request.get("id"), str):
        if len(request["id"]) > LONGEST_TEXT:
            raise InvalidRequest(f"`id` takes up to {LONGEST_TEXT:,} characters.")
        document["id"] = request["id"]
    if warnings := answer.warnings:
        document["parameters"] = {"warnings": " ".join(warnings)}
    return _reply(call, dump_json(document), blocks, len(rows.X))


def _read(reader: Reader, tensors: dict[str, Tensor]) -> Rows:
    width = len(reader.order)
    (name, (shape, values)), *others = tensors.items()
    if not others and (width == 1 or name not in reader.spans):
        if shape[-1:] != [width] and (width > 1 or len(shape) == 2):
            raise InvalidRequest(
                f"Input {quote(name)} has the shape {shape}. Send one input for each feature, or "
                f"one of the shape [rows, {width}] in this order: "
                f"{quote_all(reader.names, most=50)}."
            )
        if isinstance(values, np.ndarray):
            return reader.from_matrix(values.reshape(-1, width))
        return reader.from_rows([values[at : at + width] for at in range(0, len(values), width)])
    for name, (shape, _) in tensors.items():
        if name in reader.spans and shape[1:] not in ([], [1]):
            raise InvalidRequest(f"Input {quote(name)} must have the shape [rows], not {shape}.")
    return reader.from_columns({name: values for name, (_, values) in tensors.items()}, "`inputs`")


def _choose_outputs(
    artifact: Artifact, request: dict[str, Any], parameters: dict[str, Any]
) -> list[tuple[dict[str, Any], bool]]:
    """Return the description of each output that is asked for, and whether it is to be binary."""
    known = {output["name"]: output for output in describe_outputs(artifact)}
    # MLServer's codecs mark their requests. They expect a matrix, and make one column of it.
    has_codec = parameters.get("content_type") in ("pd", "np")
    if has_codec and len(known["predict"]["shape"]) == 1:
        is_text = known["predict"]["datatype"] == "BYTES"
        known["predict"] |= {
            "shape": [-1, 1],
            "parameters": {"content_type": "str" if is_text else "np"},
        }
    asked: Any = (
        request.get("outputs") or [{"name": name} for name in known][: 1 if has_codec else 2]
    )
    chosen = []
    for one in asked if isinstance(asked, list) else [asked]:
        name = one.get("name") if isinstance(one, dict) else None
        if not (isinstance(name, str) and name in known):
            names = [output["name"] for output in describe_outputs(artifact)]
            raise InvalidRequest(
                f"`outputs` must list objects named {quote_all(names)}, each once."
            )
        is_binary = parameters_of(one).get("binary_data", parameters.get("binary_data_output"))
        chosen.append((known.pop(name), is_binary is True))
    return chosen


def _reply(call: Call, header: bytes, blocks: list[bytes], rows: int) -> Reply:
    reply = Reply(header, rows, JSON)
    if blocks:
        length = ((_HEADER_LENGTH, b"%d" % len(header)),)
        reply = Reply(b"".join([header, *blocks]), rows, b"application/octet-stream", length)
    # Most HTTP libraries list several codings unasked, and their users would only lose time.
    if (coding := call.headers.get(b"accept-encoding", b"").lower()) in _WRAPPERS:
        reply.body = zlib.compress(reply.body, 1, _WRAPPERS[coding])
        reply.headers += ((b"content-encoding", coding),)
    return reply
