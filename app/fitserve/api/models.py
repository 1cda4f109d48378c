"""`/models`: the registry."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Response
from sqlalchemy import select

from fitserve.api.bodies import json_body
from fitserve.api.openapi import gives, takes
from fitserve.api.parameters import Cursor, ModelName, Selector, TheService, shown
from fitserve.registry import models
from fitserve.registry.database import page
from fitserve.registry.records import AliasMoveRecord, ModelRecord, VersionRecord
from fitserve.schemas.base import NAME_PATTERN, Page
from fitserve.schemas.models import AliasMove, AliasRequest, Model, Version, VersionSummary
from fitserve.serving.rating import rating_table

router = APIRouter(prefix="/models", tags=["registry"])

Alias = Annotated[str, Path(pattern=NAME_PATTERN, openapi_examples=shown("staging"))]


@router.get("", summary="List the models by name")
def list_models(service: TheService, cursor: Cursor = None) -> Page[Model]:
    with service.database.reading() as session:
        records, last = page(session, models.select_models(), ModelRecord.name, cursor)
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


@router.put(
    "/{name}/aliases/{alias}",
    summary="Point an alias at a version",
    openapi_extra=takes(AliasRequest, {"version": 1}),
)
def put_alias(
    service: TheService,
    name: ModelName,
    alias: Alias,
    body: Annotated[AliasRequest, Depends(json_body(AliasRequest))],
) -> AliasMove:
    """Moving `live` changes what `/predict/{name}` answers with, everywhere within a second."""
    # A version that cannot be loaded must not go live.
    service.versions.get(f"{name}@{body.version}")
    with service.database.writing() as session:
        move = models.move_alias(session, name, alias, body.version, actor="admin key")
    service.versions.refresh()
    return AliasMove.model_validate(move)


@router.get("/{name}/history", summary="List every move of a model's aliases, the newest first")
def get_history(service: TheService, name: ModelName, cursor: Cursor = None) -> Page[AliasMove]:
    with service.database.reading() as session:
        models.get_model(session, name)
        records, last = page(
            session, select(AliasMoveRecord).filter_by(model=name), AliasMoveRecord.serial, cursor
        )
    return Page[AliasMove](items=records, next=last)


@router.delete(
    "/{name}/aliases/{alias}", status_code=204, summary="Delete an alias other than `live`"
)
def delete_alias(service: TheService, name: ModelName, alias: Alias) -> None:
    with service.database.writing() as session:
        models.delete_alias(session, name, alias)
    service.versions.refresh()


@router.delete("/{name}/versions/{version}", status_code=204, summary="Delete a version")
def delete_version(
    service: TheService,
    name: ModelName,
    version: Annotated[str, Path(pattern=NAME_PATTERN, openapi_examples=shown("latest"))],
) -> None:
    """One that an alias names gives a 409. Its number is never used again."""
    with service.database.writing() as session:
        models.delete_version(session, name, version)
    service.versions.refresh()


@router.delete("/{name}", status_code=204, summary="Delete a model with all its versions")
def delete_model(service: TheService, name: ModelName) -> None:
    with service.database.writing() as session:
        models.delete_model(session, name)
    service.versions.refresh()


def _summarise(record: VersionRecord) -> dict[str, Any]:
    return {
        name: getattr(record, name) for name in VersionSummary.model_fields if name != "aliases"
    }
