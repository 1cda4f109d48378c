"""The routes that start training."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import check_one_source, is_form, json_body, save_form, scratch_file
from fitserve.api.jobs import ACCEPTED, answer_with_job
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import (
    IdempotencyKey,
    ModelName,
    TheCaller,
    TheService,
    Wait,
)
from fitserve.errors import InvalidRequest
from fitserve.schemas.base import LONGEST_TEXT, NAME_PATTERN, validate
from fitserve.schemas.datasets import UploadOptions
from fitserve.schemas.training import Job, RetrainRequest, TrainRequest
from fitserve.serving import example
from fitserve.tables.uploads import Upload, prepare_upload

router = APIRouter(tags=["training"])

Order = TypeVar("Order", TrainRequest, RetrainRequest)
_EXAMPLE = {
    "name": example.MODEL,
    "target": "species",
    "dataset": example.DATASET,
    "algorithm": "forest",
}
_FORM = {
    "type": "object",
    "description": "`file`, and the fields of the JSON body: lists repeated, objects as JSON text.",
    "required": ["file", "name", "target"],
    "properties": {
        "file": FILE,
        "name": {"type": "string", "pattern": NAME_PATTERN},
        "target": {"type": "string", "maxLength": LONGEST_TEXT},
    },
}


@router.post(
    "/models",
    status_code=202,
    summary="Train a new version of a model",
    response_model=Job,
    responses=ACCEPTED,
    openapi_extra=takes(TrainRequest, _EXAMPLE, {"multipart/form-data": {"schema": _FORM}}),
)
async def train(
    request: Request,
    service: TheService,
    caller: TheCaller,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Starts a job on a dataset, on inline rows, or on a file sent as a form.

    A file takes the query options of `POST /datasets`. If the job fails within `wait`, the
    answer is a problem that carries `job`.
    """
    submit = partial(service.submit, caller=caller, key=idempotency_key)
    job = await _accept(request, TrainRequest, submit)
    return await answer_with_job(request, service, job, wait)


@router.post(
    "/models/{name}/retrain",
    status_code=202,
    summary="Repeat a version's request on other rows",
    response_model=Job,
    responses=ACCEPTED,
    openapi_extra=takes(
        RetrainRequest,
        {"dataset": example.DATASET, "promote": "if_better"},
        {
            "multipart/form-data": {
                "schema": _FORM | {"required": ["file"], "properties": {"file": FILE}}
            }
        },
    ),
)
async def retrain(
    request: Request,
    service: TheService,
    caller: TheCaller,
    name: ModelName,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The new version has the same features, in their order and types, and the same classes.

    It takes rows and answers as `POST /models` does.
    """
    submit = partial(service.resubmit, name, caller=caller, key=idempotency_key)
    job = await _accept(request, RetrainRequest, submit)
    return await answer_with_job(request, service, job, wait)


async def _accept(
    request: Request, schema: type[Order], submit: Callable[[Order, Upload | None], Job]
) -> Job:
    """Read an order and any rows that come with it, and submit them in a thread."""
    settings = request.app.state.service.settings
    async with scratch_file(settings) as path:
        reading: dict[str, Any] = {k: v for k, v in request.query_params.items() if k != "wait"}
        if is_form(request):
            fields, named = await save_form(request, path)
            reading = (
                named
                | reading
                | {name: fields.pop(name) for name in UploadOptions.model_fields if name in fields}
            )
            order = validate(schema, fields)
        else:
            order = await json_body(schema)(request)
        if isinstance(order, TrainRequest):
            request.scope["caller"].require_model(order.name)
        options = validate(UploadOptions, reading)
        check_one_source(order, has_file=path.exists())
        if order.dataset and reading:
            raise InvalidRequest(
                f"`{next(iter(reading))}` only has an effect where a file is uploaded."
            )

        def prepare() -> Job:
            if order.rows:
                path.write_bytes(_dump_rows(order.rows))
            return submit(order, prepare_upload(path, options, settings) if path.exists() else None)

        return await run_in_threadpool(prepare)


def _dump_rows(rows: list[dict[str, Any]]) -> bytes:
    try:
        return orjson.dumps(rows)
    except orjson.JSONEncodeError as error:
        raise InvalidRequest("`rows` must hold plain values, not nested ones.") from error
