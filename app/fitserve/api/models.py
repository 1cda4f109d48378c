"""`/models`: the registry."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from sqlalchemy import select

from fitserve.api.openapi import gives
from fitserve.api.parameters import Cursor, ModelName, Selector, TheCaller, TheService, shown
from fitserve.card.contents import gather_card
from fitserve.card.page import POLICY, write_card
from fitserve.registry import models
from fitserve.registry.database import page
from fitserve.registry.records import ModelRecord, VersionRecord
from fitserve.schemas.base import NAME_PATTERN, Page
from fitserve.schemas.models import Model, Version, VersionSummary
from fitserve.serving.openapi import describe_version
from fitserve.serving.rating import rating_table

router = APIRouter(prefix="/models", tags=["registry"])


@router.get("", summary="List the models by name")
def list_models(service: TheService, caller: TheCaller, cursor: Cursor = None) -> Page[Model]:
    query = models.select_models()
    if caller.models is not None:
        query = query.where(ModelRecord.name.in_(caller.models))
    with service.database.reading() as session:
        records, last = page(session, query, ModelRecord.name, cursor)
        return Page[Model](items=models.describe_models(session, records), next=last)


@router.get("/{name}", summary="Show a model and its aliases")
def get_model(service: TheService, name: ModelName) -> Model:
    with service.database.reading() as session:
        return models.describe_models(session, [models.get_model(session, name)])[0]


@router.get("/{name}/versions", summary="List a model's versions, the newest first")
def list_versions(
    service: TheService, name: ModelName, cursor: Cursor = None
) -> Page[VersionSummary]:
    with service.database.reading() as session:
        models.get_model(session, name)
        records, last = page(
            session, select(VersionRecord).filter_by(model=name), VersionRecord.version, cursor
        )
        aliases = models.get_aliases(session, name)
    items = [
        VersionSummary(**_summarise(record), aliases=aliases[record.version]) for record in records
    ]
    return Page[VersionSummary](items=items, next=last)


@router.get("/{name}/versions/{version}", summary="Show a version")
def get_version(service: TheService, name: ModelName, version: Selector) -> Version:
    with service.database.reading() as session:
        record = models.get_version(session, name, version)
        aliases = models.get_aliases(session, name)[record.version]
        return Version(**record.details | _summarise(record), aliases=aliases)


@router.get(
    "/{name}/versions/{version}/rating-table.csv",
    summary="Download a linear model's rating table",
    response_class=Response,
    responses=gives("text/csv"),
)
def get_rating_table(service: TheService, name: ModelName, version: Selector) -> Response:
    """One row for each term and each base level, with relativities under a log or logit link."""
    return Response(rating_table(get_version(service, name, version)), media_type="text/csv")


@router.get(
    "/{name}/versions/{version}/card.html",
    summary="Get a version's model card",
    response_class=Response,
    responses=gives("text/html"),
)
def get_card(
    service: TheService, caller: TheCaller, name: ModelName, version: Selector
) -> Response:
    """One page to hand to a reviewer. It loads nothing, runs no script and holds no rows."""
    subject = service.subject(f"{name}@{version}")
    own = get_version(service, name, str(subject.served.version))
    card = gather_card(service, subject, own, caller)
    headers = {"Content-Security-Policy": POLICY}
    return Response(write_card(card), media_type="text/html", headers=headers)


@router.get("/{name}/versions/{version}/openapi.json", summary="Get a version's own OpenAPI schema")
def get_version_schema(service: TheService, name: ModelName, version: Selector) -> dict[str, Any]:
    """It describes prediction with this version's features and classes, for generating a client."""
    return describe_version(service.subject(f"{name}@{version}"))


@router.delete("/{name}/versions/{version}", status_code=204, summary="Delete a version")
def delete_version(
    service: TheService,
    name: ModelName,
    version: Annotated[str, Path(pattern=NAME_PATTERN, openapi_examples=shown("latest"))],
) -> None:
    """One that an alias or the traffic names gives a 409. Its number is never used again."""
    with service.database.writing() as session:
        deleted = models.delete_version(session, name, version)
    service.reclaim(deleted, model=name, version=deleted.version)


@router.delete("/{name}", status_code=204, summary="Delete a model with all its versions")
def delete_model(service: TheService, name: ModelName) -> None:
    with service.database.writing() as session:
        models.delete_model(session, name)
    service.reclaim(model=name)


def _summarise(record: VersionRecord) -> dict[str, Any]:
    return {
        name: getattr(record, name) for name in VersionSummary.model_fields if name != "aliases"
    }
