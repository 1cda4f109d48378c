"""The Open Inference Protocol's tensors, in JSON and in its binary extension."""

import math
import struct
from itertools import chain
from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, MalformedBody, quote, quote_all
from fitserve.scoring.arrays import Array
from fitserve.scoring.spelling import spell
from fitserve.serving.protocols.calls import Call, parse_json

_BITS = (8, 16, 32, 64)
DTYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype("?"), "BYTES": np.dtype(object)}
DTYPES |= {f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in _BITS}
DTYPES |= {f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in _BITS}
DTYPES |= {f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in _BITS[1:]}
_LENGTH = struct.Struct("<I")

# A tensor's shape, and its values in row-major order.
Tensor = tuple[list[int], list[Any] | Array]


def parameters_of(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(parameters := part.get("parameters") or {}, dict):
        return parameters
    raise InvalidRequest("`parameters` must be a JSON object.")


def read_tensors(call: Call, inputs: Any, binary: memoryview) -> dict[str, Tensor]:
    if not (isinstance(inputs, list) and inputs):
        raise InvalidRequest("The body needs `inputs`, a list of at least one tensor.")
    tensors: dict[str, Tensor] = {}
    for one in inputs:
        name, shape, datatype = _describe(one)
        if name in tensors:
            raise InvalidRequest(f"`inputs` repeats {quote(name)}.")
        parameters = parameters_of(one)
        if (size := parameters.get("binary_data_size")) is None:
            values = _flatten(name, shape, one.get("data"))
        elif type(size) is int and 0 <= size <= len(binary):
            values, binary = _unpack(call, name, datatype, binary[:size]), binary[size:]
        else:
            raise MalformedBody(
                f"Input {quote(name)} has a `binary_data_size` of {quote(size)}, but "
                f"{len(binary):,} bytes are left after Inference-Header-Content-Length."
            )
        if len(values) != math.prod(shape):
            raise InvalidRequest(
                f"Input {quote(name)} has {len(values):,} values for the shape {shape}."
            )
        if parameters.get("content_type") == "pd_json":
            values = [parse_json(v.encode()) if isinstance(v, str) else v for v in values]
        tensors[name] = shape, values
    if len(binary):
        raise MalformedBody(f"The last {len(binary):,} bytes of the body belong to no input.")
    return tensors


def _describe(one: Any) -> tuple[str, list[int], str]:
    if not (isinstance(one, dict) and isinstance(name := one.get("name"), str)):
        raise InvalidRequest("Each input must be an object with a `name`.")
    shape: Any = one.get("shape")
    datatype = one.get("datatype")
    is_listed = isinstance(shape, list) and len(shape) <= 2
    if not (is_listed and all(type(size) is int and size > 0 for size in shape)):
        raise InvalidRequest(
            f"Input {quote(name)} needs a `shape` of [rows] or [rows, columns], not {quote(shape)}."
        )
    if not (isinstance(datatype, str) and datatype in DTYPES):
        raise InvalidRequest(
            f"Input {quote(name)} needs a `datatype` from {quote_all(DTYPES, most=20)}."
        )
    return name, shape, datatype


def _flatten(name: str, shape: list[int], data: Any) -> list[Any] | Array:
    if isinstance(data, np.ndarray) and (data.ndim == 1 or list(data.shape) == shape):
        return data.ravel()
    if isinstance(data, list) and not (data and isinstance(data[0], list)):
        return data
    if isinstance(data, list) and all(
        isinstance(row, list) and [len(row)] == shape[1:] for row in data
    ):
        return list(chain.from_iterable(data))
    raise InvalidRequest(f"Input {quote(name)} needs `data`, flat or nested in the shape {shape}.")


def _unpack(call: Call, name: str, datatype: str, content: memoryview) -> list[Any] | Array:
    if not call.served.artifact.reader.is_numeric or datatype in ("BOOL", "BYTES"):
        call.need_to_parse(4 * len(call.body))
    try:
        if datatype != "BYTES":
            return np.frombuffer(content, DTYPES[datatype])
        texts, at = [], 0
        while at < len(content):
            start, at = at + 4, at + 4 + _LENGTH.unpack_from(content, at)[0]
            texts.append(str(content[start:at], "utf-8"))
        if at == len(content):
            return texts
    except (ValueError, struct.error):
        pass
    rule = "a 4-byte length, then UTF-8 text" if datatype == "BYTES" else "whole"
    raise MalformedBody(f"The bytes of input {quote(name)} are not {datatype} values, each {rule}.")


def pack(values: Any, datatype: str) -> bytes:
    if datatype != "BYTES":
        return np.asarray(values, DTYPES[datatype]).tobytes()
    texts = {label: spell(label).encode() for label in set(values)}
    framed = {label: _LENGTH.pack(len(text)) + text for label, text in texts.items()}
    return b"".join(map(framed.__getitem__, values))
