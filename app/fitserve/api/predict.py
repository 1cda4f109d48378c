"""`/predict`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import json_body
from fitserve.api.jobs import ACCEPTED, answer_with_job
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import IdempotencyKey, Reference, TheCaller, TheService, Wait, shown
from fitserve.schemas.predictions import (
    BatchRequest,
    PredictExample,
    Prediction,
    PredictOptions,
    PredictRequest,
)
from fitserve.schemas.training import Job
from fitserve.serving import example

router = APIRouter(prefix="/predict", tags=["prediction"])

_ARROW = {"application/vnd.apache.arrow.stream": {"schema": FILE}}
CSV_BODY = {
    "text/csv": {
        "schema": {"type": "string"},
        "examples": shown(f"{','.join(example.ROW)}\n{','.join(map(str, example.ROW.values()))}\n"),
    }
}


async def respond(request: Request) -> Response:
    """The body of every route that predicts. The gate does the same ahead of the router."""
    return await request.app.state.predictor.respond(request.scope, request.receive)


@router.post(
    "/{model}",
    summary="Predict from raw rows",
    response_model=Prediction,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}} | _ARROW}},
    openapi_extra=takes(PredictRequest, {"rows": [example.ROW]}, CSV_BODY | _ARROW),
)
async def predict(
    request: Request,
    model: Reference,
    _: Annotated[PredictOptions, Query()],
    routing_key: Annotated[
        str | None,
        Header(
            description="Under a split, requests with one key get one version.",
            json_schema_extra={"x-limit": "128 kB for all headers"},
        ),
    ] = None,
) -> Response:
    """Options go in the JSON body or in the query. `Accept` may ask for CSV or Arrow.

    An unseen level is scored as a typical row. It, and a number far outside the training
    range, are named in `warnings`, or beside a table in the header `fitserve-warnings`.
    """
    return await respond(request)


@router.get("/{model}/example", summary="Get a body that this version can predict from")
def get_example(service: TheService, model: Reference) -> PredictExample:
    """Its row holds the median of each number and the commonest level of each category."""
    return PredictExample(rows=[service.versions.get(model).artifact.example])


@router.post(
    "/{model}/batch",
    status_code=202,
    summary="Predict for a whole dataset, as a job",
    response_model=Job,
    responses=ACCEPTED,
    openapi_extra=takes(BatchRequest, {"dataset": example.DATASET, "keep": ["species"]}),
)
async def predict_batch(
    request: Request,
    service: TheService,
    caller: TheCaller,
    model: Reference,
    order: Annotated[BatchRequest, Depends(json_body(BatchRequest))],
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The job's `result` is a new dataset with a row for each row, in the same order.

    `GET /datasets/{id}/download` gives it as CSV or Parquet.
    """
    job = await run_in_threadpool(service.submit_batch, model, order, caller, idempotency_key)
    return await answer_with_job(request, service, job, wait)
