"""The routes of other servers' protocols: `/v2` and `/mlflow`."""

from enum import Enum
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response

from fitserve.api.health import ready
from fitserve.api.openapi import FILE, gives, takes
from fitserve.api.parameters import Reference, Selector, TheService
from fitserve.api.predict import CSV_BODY, respond
from fitserve.registry import models
from fitserve.schemas.protocols import (
    InferenceRequest,
    InferenceResponse,
    Invocation,
    InvocationResponse,
    ModelMetadata,
    ServerMetadata,
)
from fitserve.serving import example
from fitserve.serving.protocols.inference import describe_inputs, describe_outputs

router = APIRouter()
_V2: list[str | Enum] = ["Open Inference Protocol"]
_MLFLOW: list[str | Enum] = ["MLflow"]
_MATRIX = {"name": "X", "shape": [1, 4], "datatype": "FP64", "data": [*example.ROW.values()]}
_BINARY = {"application/octet-stream": {"schema": FILE}}
_INFER: dict[str, Any] = {
    "tags": _V2,
    "response_model": InferenceResponse,
    "responses": {200: {"content": _BINARY}},
    "openapi_extra": takes(InferenceRequest, {"inputs": [_MATRIX]}, _BINARY),
}


@router.get("/v2", tags=_V2, summary="Describe the server")
async def describe_server() -> ServerMetadata:
    return ServerMetadata(version=version("fitserve"))


@router.get("/v2/health/live", tags=_V2, summary="Check that the process is up")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready", tags=_V2, summary="Check that the process can predict")
async def server_ready(service: TheService) -> dict[str, bool]:
    await ready(service)
    return {"ready": True}


@router.get("/v2/models/{model}", tags=_V2, summary="Describe a model's inputs and outputs")
def describe_model(service: TheService, model: Reference) -> ModelMetadata:
    served = service.versions.get(model)
    with service.database.reading() as session:
        numbers = models.get_numbers(session, served.model)
    return ModelMetadata(
        name=served.model,
        versions=list(map(str, numbers)),
        inputs=describe_inputs(served.artifact),
        outputs=describe_outputs(served.artifact),
    )


@router.get("/v2/models/{model}/versions/{version}", tags=_V2, summary="Describe one version")
def describe_version(service: TheService, model: Reference, version: Selector) -> ModelMetadata:
    return describe_model(service, f"{model}@{version}")


@router.get("/v2/models/{model}/ready", tags=_V2, summary="Load a model, and say that it is ready")
def model_ready(service: TheService, model: Reference) -> dict[str, str | bool]:
    return {"name": service.versions.get(model).model, "ready": True}


@router.get("/v2/models/{model}/versions/{version}/ready", tags=_V2, summary="Load one version")
def version_ready(
    service: TheService, model: Reference, version: Selector
) -> dict[str, str | bool]:
    return model_ready(service, f"{model}@{version}")


@router.post("/v2/models/{model}/infer", summary="Predict from tensors", **_INFER)
async def infer(request: Request, model: Reference) -> Response:
    """Takes one input for each feature, or one matrix of all of them, as JSON or in binary."""
    return await respond(request)


@router.post(
    "/v2/models/{model}/versions/{version}/infer",
    summary="Predict from tensors with one version",
    **_INFER,
)
async def infer_version(request: Request, model: Reference, version: Selector) -> Response:
    return await respond(request)


@router.post(
    "/mlflow/{model}/invocations",
    tags=_MLFLOW,
    summary="Predict as MLflow's scoring server does",
    response_model=InvocationResponse,
    openapi_extra=takes(
        Invocation,
        {"dataframe_records": [example.ROW], "params": {"predict_method": "predict_proba"}},
        CSV_BODY | {"application/vnd.apache.parquet": {"schema": FILE}},
    ),
)
async def invoke(request: Request, model: Reference) -> Response:
    """Beside a CSV or Parquet body, `params` go in the query."""
    return await respond(request)


_PLAIN: dict[str, Any] = {
    "tags": _MLFLOW,
    "response_class": Response,
    "responses": gives("text/plain"),
}


@router.get("/mlflow/{model}/ping", summary="Check that the process can predict", **_PLAIN)
@router.get("/mlflow/{model}/health", name="mlflow_health", summary="The same check", **_PLAIN)
async def ping(service: TheService, model: Reference) -> Response:
    """It needs no key, and so does not tell whether the model exists."""
    await ready(service)
    return Response("\n", media_type="text/plain")


@router.get("/mlflow/{model}/version", summary="Show the release that is matched", **_PLAIN)
async def mlflow_version(model: Reference) -> Response:
    """Clients choose the form of their payloads by MLflow's version."""
    return Response("3.19.0", media_type="text/plain")
