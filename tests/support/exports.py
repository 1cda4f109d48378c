"""Runs an ONNX export as its user would, knowing only the file."""

import json
from datetime import UTC, datetime

import numpy as np
import polars as pl

# This comes first, since it turns off ONNX Runtime's telemetry.
import fitserve.onnx_export  # noqa: F401

# isort: split
from onnxruntime import InferenceSession


class Exported:
    def __init__(self, content):
        self.session = InferenceSession(content, providers=["CPUExecutionProvider"])
        self.types = {one.name: one.type for one in self.session.get_inputs()}
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in metadata.items()}

    def run(self, table):
        """Return the outputs by name, for a frame of raw rows."""
        inputs = {name: _as_input(table[name], kind) for name, kind in self.types.items()}
        names = [one.name for one in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))


def _as_input(series, kind):
    if kind == "tensor(string)":
        return np.array(series.cast(pl.String).fill_null("").to_list(), dtype=object)
    if series.dtype == pl.String:
        moments = [text and datetime.fromisoformat(text).replace(tzinfo=UTC) for text in series]
        return np.array([moment and moment.timestamp() for moment in moments], dtype=float)
    return series.cast(pl.Float64).to_numpy()
