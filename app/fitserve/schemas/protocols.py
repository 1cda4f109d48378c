"""Other servers' protocols, for the OpenAPI schema. `serving/protocols` reads the bodies."""

from typing import Any

from fitserve.schemas.base import Answer, Label

Parameters = dict[str, Label]


class ServerMetadata(Answer):
    name: str = "fitserve"
    version: str
    extensions: list[str] = ["binary_tensor_data"]


class TensorMetadata(Answer):
    name: str
    datatype: str
    shape: list[int]
    """-1 is the number of rows."""


class ModelMetadata(Answer):
    name: str
    versions: list[str]
    platform: str = "fitserve"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class Tensor(TensorMetadata):
    data: list[Any] | None = None
    """Row after row, flat or nested. A binary tensor has `binary_data_size` instead."""
    parameters: Parameters | None = None


class RequestedOutput(Answer):
    name: str
    """`predict` or `predict_proba`."""
    parameters: Parameters | None = None


class InferenceRequest(Answer):
    id: str | None = None
    inputs: list[Tensor]
    outputs: list[RequestedOutput] | None = None
    parameters: Parameters | None = None
    """`threshold`, `strict` and `binary_data_output`. Others are ignored."""


class InferenceResponse(Answer):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Tensor]
    parameters: Parameters | None = None
    """`warnings`, if there are any."""


class SplitFrame(Answer):
    data: list[list[Any]]
    columns: list[str | int] | None = None
    index: list[Any] | None = None


class Invocation(Answer):
    """Exactly one of the first four fields."""

    dataframe_split: SplitFrame | None = None
    dataframe_records: list[dict[str, Any]] | None = None
    instances: list[Any] | None = None
    inputs: list[Any] | dict[str, Any] | None = None
    params: Parameters | None = None
    """`predict_method` (`predict` or `predict_proba`), `threshold` and `strict`."""


class InvocationResponse(Answer):
    predictions: list[Label] | list[list[float]]
    classes: list[Label] | None = None
    """With `predict_proba`, the order of the probabilities."""
    warnings: list[str] | None = None
