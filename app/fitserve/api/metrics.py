"""`/metrics`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from fitserve.api.bodies import check_one_source, json_body
from fitserve.api.openapi import gives, takes
from fitserve.api.parameters import ModelName, Reference, TheCaller, TheService, shown
from fitserve.errors import NotFound
from fitserve.evaluation.bare import bare_report
from fitserve.evaluation.plots.kinds import applicable_plots
from fitserve.schemas.base import Page, Probability, Text, validate
from fitserve.schemas.keys import Caller
from fitserve.schemas.reports import (
    MOST_PANELS,
    AnyReport,
    BarePredictions,
    CompareRequest,
    Comparison,
    LabelledRows,
    Plot,
    PlotKind,
    ThemeName,
)
from fitserve.schemas.training import Decision, RowSource
from fitserve.serving import example
from fitserve.serving.assessment import Source, assess, compare
from fitserve.serving.plotting import Plots
from fitserve.serving.protocols.calls import parse_json
from fitserve.serving.service import Service

router = APIRouter(prefix="/metrics", tags=["metrics"])

Target = Annotated[Text | None, Query(description="With several targets; by default the first.")]

_BARE = {
    "actual": ["no", "yes", "yes"],
    "probabilities": [[0.8, 0.2], [0.4, 0.6], [0.1, 0.9]],
    "classes": ["no", "yes"],
}
_LABELLED = [
    example.ROW | {"species": "setosa"},
    dict(zip(example.ROW, (6.7, 3.1, 5.9, 2.2), strict=True)) | {"species": "virginica"},
]


@router.post(
    "", summary="Report on predictions from anywhere", openapi_extra=takes(BarePredictions, _BARE)
)
def report_on_predictions(
    body: Annotated[BarePredictions, Depends(json_body(BarePredictions))],
) -> AnyReport:
    return bare_report(body)


@router.get("/{model}", summary="Get a version's validation report")
def get_report(
    service: TheService,
    model: Reference,
    threshold: Annotated[
        Probability | None, Query(description="Two classes: counts the errors at this threshold.")
    ] = None,
    costs: Annotated[
        str | None,
        Query(
            max_length=200,
            description='Two classes: JSON such as `{"false_positive": 1, "false_negative": 5}`.',
        ),
    ] = None,
) -> AnyReport:
    """Each row in it was scored by a model that was prepared, tuned and fitted without that row."""
    asked = validate(
        Decision, {"threshold": threshold, "costs": costs and parse_json(costs.encode())}
    )
    if (report := service.report(model, asked)) is None:
        raise NotFound(
            "This version was not validated, so it has no report. POST labelled rows here, or "
            "train it again with another `validation`."
        )
    return report


@router.post(
    "/{model}",
    summary="Report on a version with new labelled rows",
    openapi_extra=takes(LabelledRows, {"rows": _LABELLED}),
)
def report_on_rows(
    service: TheService,
    caller: TheCaller,
    model: Reference,
    body: Annotated[LabelledRows, Depends(json_body(LabelledRows))],
) -> AnyReport:
    """It warns if the version was fitted on these rows."""
    subject = service.subject(model)
    return assess(subject, _source(service, body, caller), subject.decide(body)).report


@router.post(
    "/{name}/compare",
    summary="Compare versions on the same labelled rows",
    openapi_extra=takes(CompareRequest, {"versions": [1, "latest"], "rows": _LABELLED}),
)
def compare_versions(
    service: TheService,
    caller: TheCaller,
    name: ModelName,
    body: Annotated[CompareRequest, Depends(json_body(CompareRequest))],
) -> Comparison:
    """Gives each version's report, and its paired differences from the first, with intervals."""
    return compare(
        [service.subject(f"{name}@{version}") for version in body.versions],
        _source(service, body, caller),
    )


@router.get("/{model}/plots", summary="List the plots that apply to a version")
def list_plots(service: TheService, model: Reference, target: Target = None) -> Page[Plot]:
    material = Plots(service, service.subject(model), target).material
    return Page[Plot](items=applicable_plots(material), next=None)


@router.get(
    "/{model}/plots/{kind}.svg",
    summary="Draw a plot of a version",
    response_class=Response,
    responses=gives("image/svg+xml"),
)
def get_plot(
    service: TheService,
    caller: TheCaller,
    model: Reference,
    kind: Annotated[PlotKind, Path(openapi_examples=shown("confusion"))],
    target: Target = None,
    theme: Annotated[ThemeName, Query(description="The background that it is for.")] = "light",
    title: Annotated[bool, Query(description="False for a page that shows its own.")] = True,
    feature: Annotated[
        list[Text] | None,
        Query(
            max_length=MOST_PANELS,
            description="For `effects` and `boundary`: what to draw, if not the most important.",
        ),
    ] = None,
) -> Response:
    """A plot that does not apply to the version gives a 422 that says what it needs."""
    plots = Plots(service, service.subject(model), target)
    svg = plots.draw_for(caller, kind, theme, feature or (), has_title=title)
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return Response(svg, media_type="image/svg+xml", headers=headers)


def _source(service: Service, body: RowSource, caller: Caller) -> Source:
    check_one_source(body)
    return body.rows or service.open_table(body.dataset or "", caller)
