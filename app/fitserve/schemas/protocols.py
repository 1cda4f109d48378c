"""Other servers' protocols, for the OpenAPI schema. `serving/protocols` reads the bodies."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fitserve.schemas.base import AS_THE_BODY, Answer, ByRow, Label, Probability, Text
from fitserve.schemas.watching import RowId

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


class SharedOptions(Answer):
    """The options of `/predict` that these protocols have room for. Others are ignored."""

    threshold: Probability | None = None
    strict: bool = False
    ids: Annotated[list[RowId] | str | None, AS_THE_BODY] = None
    """One for each row, as a list or with commas between them."""
    keep_inputs: bool = False


class InferenceOptions(SharedOptions):
    binary_data_output: bool = False


class OutputOptions(Answer):
    binary_data: bool | None = None


class RequestedOutput(Answer):
    name: Literal["predict", "predict_proba"]
    parameters: OutputOptions | None = None


class InferenceRequest(Answer):
    id: Text | None = None
    inputs: ByRow[Tensor]
    outputs: list[RequestedOutput] | None = Field(None, max_length=2)
    parameters: InferenceOptions | None = None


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


class InvocationOptions(SharedOptions):
    predict_method: Literal["predict", "predict_proba"] = "predict"


class Invocation(Answer):
    """Exactly one of the first four fields."""

    dataframe_split: Annotated[SplitFrame | None, AS_THE_BODY] = None
    dataframe_records: ByRow[dict[str, Any]] | None = None
    instances: ByRow[Any] | None = None
    inputs: Annotated[list[Any] | dict[str, Any] | None, AS_THE_BODY] = None
    params: InvocationOptions | None = None


class InvocationResponse(Answer):
    predictions: list[Label] | list[list[float]]
    classes: list[Label] | None = None
    """With `predict_proba`, the order of the probabilities."""
    warnings: list[str] | None = None
