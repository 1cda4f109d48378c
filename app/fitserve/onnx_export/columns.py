"""The graph's inputs, one for each raw column, and the reader's matrix that they make."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from fitserve.errors import quote_all
from fitserve.onnx_export.graph import DOUBLE, ML, Graph, Value, cannot_export, join
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import UNSEEN, Category, Column, Date, Word
from fitserve.scoring.dates import EARLIEST, LATEST

_LARGEST = np.finfo(np.float64).max
_BAD_VALUE = (
    "A row has an infinite number, a date outside the years 1 to 9999, a gap in its offset or "
    "exposure, or a negative exposure"
)


def declare_inputs(columns: Sequence[Column]) -> list[ValueInfoProto]:
    if texts := dict.fromkeys(column.name for column in columns if isinstance(column, Word)):
        raise cannot_export(
            f"ONNX cannot fold and hash words as the server does, so the free text in "
            f"{quote_all(texts)} would get other answers. Train a version with that in `exclude`."
        )
    return [_declare(column) for column in columns]


def _declare(column: Column) -> ValueInfoProto:
    element, meaning = DOUBLE, "A number"
    if isinstance(column, Category):
        element, meaning = TensorProto.STRING, "A level, spelt as in the metadata's `levels`"
    elif isinstance(column, Date):
        meaning = "A date, in seconds since 1970 began in UTC"
    return helper.make_tensor_value_info(column.name, element, ["rows"], meaning)


def read(graph: Graph, artifact: Artifact) -> Value:
    """Return the (rows, columns) matrix. What the server would refuse fails the run."""
    columns = artifact.reader.columns
    X = join([_read_column(graph, column).op("Unsqueeze", [1]) for column in columns])
    low, high = np.transpose(
        [(EARLIEST, LATEST) if isinstance(one, Date) else (-_LARGEST, _LARGEST) for one in columns]
    ).astype(np.float64)
    if artifact.exposure:
        low[-1] = 0.0
    is_needed = np.arange(len(columns)) >= len(artifact.features)
    return X.fail_where((low > X) | (high < X) | (X.op("IsNaN") & is_needed), _BAD_VALUE)


def _read_column(graph: Graph, column: Column) -> Value:
    raw = Value(graph, column.name)
    if not isinstance(column, Category):
        return raw
    # ONNX cannot trim text, and files often pad theirs with a space.
    padded = (form.format(level) for level in column.levels for form in (" {}", "{} "))
    keys = list(dict.fromkeys([*column.levels, "", " ", *padded]))
    return raw.op(
        "LabelEncoder",
        domain=ML,
        keys_strings=keys,
        values_tensor=graph.tensor(np.array([column.read(key) for key in keys])),
        default_tensor=graph.tensor(np.array([UNSEEN])),
    )
