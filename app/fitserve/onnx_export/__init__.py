"""An artifact as an ONNX model that takes the raw columns. Only an export's process loads this."""

import os

# ONNX Runtime reports to its makers unless this is set before it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from fitserve.onnx_export.model import to_onnx

__all__ = ["to_onnx"]
