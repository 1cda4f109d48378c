"""The part of `/metrics` that is about served predictions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from fitserve.api.bodies import json_body
from fitserve.api.downloads import DOWNLOAD, send_file
from fitserve.api.openapi import takes
from fitserve.api.parameters import ModelName, Reference, TheService
from fitserve.registry import models
from fitserve.schemas.watching import (
    DriftReport,
    HistoryWindow,
    LiveReport,
    LiveWindow,
    Outcomes,
    Receipt,
    Window,
)
from fitserve.serving.watching.apart import on_the_log
from fitserve.serving.watching.download import write_history
from fitserve.serving.watching.live import drift_report, live_report
from fitserve.serving.watching.outcomes import add_outcomes

router = APIRouter(prefix="/metrics", tags=["watching"])


def _catch_up(request: Request) -> None:
    request.app.state.predictor.catch_up()


_UP_TO_DATE = [Depends(_catch_up)]


@router.post(
    "/{name}/outcomes",
    summary="Tell what really happened to rows that had ids",
    openapi_extra=takes(Outcomes, {"ids": ["flower-1"], "actual": ["setosa"]}),
)
def post_outcomes(
    service: TheService, name: ModelName, body: Annotated[Outcomes, Depends(json_body(Outcomes))]
) -> Receipt:
    """They may come before or after the predictions, and twice. They are stored when it answers."""
    with service.database.reading() as session:
        (model,) = models.describe_models(session, [models.get_model(session, name)])
    in_use = [*model.aliases.values(), *model.traffic.split, *model.traffic.shadow, model.latest]
    numbers = dict.fromkeys([model.aliases.get(models.LIVE, model.latest), *in_use])
    readers = (service.versions.get(f"{name}@{number}").artifact for number in numbers)
    add_outcomes(service.log, name, body, readers)
    return Receipt(model=name, accepted=len(body.ids))


@router.get(
    "/{model}/live",
    summary="Report on served predictions that have outcomes",
    dependencies=_UP_TO_DATE,
)
def get_live_report(
    service: TheService, model: Reference, window: Annotated[LiveWindow, Query()]
) -> LiveReport:
    """By default it covers all that is kept. `versions` has the other versions' figures too."""
    return on_the_log(service, live_report, model, window)


@router.get(
    "/{model}/drift",
    summary="Compare served rows and predictions with those of training",
    dependencies=_UP_TO_DATE,
)
def get_drift(
    service: TheService, model: Reference, window: Annotated[Window, Query()]
) -> DriftReport:
    """By default it covers the last 24 hours. Rows are counted in slots of ten minutes."""
    return drift_report(service, service.versions.get(model), window)


@router.get(
    "/{model}/predictions",
    summary="Download kept predictions, with their outcomes and inputs",
    dependencies=_UP_TO_DATE,
    **DOWNLOAD,
)
def download_predictions(
    service: TheService, model: Reference, window: Annotated[HistoryWindow, Query()]
) -> Response:
    """It has a row for each id. Past a million rows, ask for shorter times."""
    served = service.versions.get(model)
    with service.settings.scratch_file() as path:
        on_the_log(service, write_history, f"{served.model}@{served.version}", window, path)
        return send_file(path, f"{served.model}-{served.version}-predictions", window.format)
