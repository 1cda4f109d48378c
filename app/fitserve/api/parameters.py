"""Parameters that several routes take, with examples that work on `fitserve serve --example`."""

from typing import Annotated, Any

from fastapi import Depends, Header, Path, Query, Request

from fitserve.schemas.base import NAME_PATTERN
from fitserve.schemas.keys import Caller
from fitserve.serving import example
from fitserve.serving.service import Service


def shown(value: object) -> dict[str, Any]:
    return {"example": {"value": value}}


def _name(description: str, value: str) -> Any:
    return Path(description=description, pattern=NAME_PATTERN, openapi_examples=shown(value))


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _caller(request: Request) -> Caller:
    return request.scope["caller"]


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
ModelName = Annotated[str, _name("A model's name.", example.MODEL)]
Selector = Annotated[str, _name("A number, an alias or `latest`.", "1")]
JobId = Annotated[str, _name("A job's id.", example.JOB)]
DatasetId = Annotated[str, _name("A dataset's id.", example.DATASET)]
Reference = Annotated[
    str,
    Path(
        description="`NAME` for the live version, or `NAME@3`, `NAME@latest` or `NAME@ALIAS`.",
        max_length=129,
        openapi_examples=shown(example.MODEL),
    ),
]
Cursor = Annotated[str | None, Query(pattern=NAME_PATTERN, description="The last page's `next`.")]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern="^[ -~]{1,255}$", description="A repeat with this key returns the first job."),
]
Wait = Annotated[
    float,
    Query(
        ge=0, le=86_400, description="Holds the answer until the job ends, up to so many seconds."
    ),
]
