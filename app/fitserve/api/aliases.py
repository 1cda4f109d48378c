"""`/models/{name}`'s aliases, history and traffic."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query
from sqlalchemy import select

from fitserve.api.bodies import json_body
from fitserve.api.openapi import takes
from fitserve.api.parameters import Cursor, ModelName, TheCaller, TheService, shown
from fitserve.registry import aliases, models
from fitserve.registry.database import page
from fitserve.registry.records import AliasMoveRecord
from fitserve.schemas.base import NAME_PATTERN, Page
from fitserve.schemas.models import AliasMove, AliasRequest, Forceable, Traffic, TrafficRequest

router = APIRouter(prefix="/models/{name}", tags=["promotion"])

Alias = Annotated[str, Path(pattern=NAME_PATTERN, openapi_examples=shown("staging"))]
Force = Annotated[bool, Query(description="The same as `force` in the body.")]


@router.put(
    "/aliases/{alias}",
    summary="Point an alias at a version",
    openapi_extra=takes(AliasRequest, {"version": 1}),
)
def put_alias(
    service: TheService,
    caller: TheCaller,
    name: ModelName,
    alias: Alias,
    body: Annotated[AliasRequest, Depends(json_body(AliasRequest))],
    force: Force = False,
) -> AliasMove:
    """Moving `live` changes what `/predict/{name}` answers with, everywhere within a second.

    It also ends a split. Only the scope `admin` moves an alias that exists.
    """
    body.force |= force
    # A version that cannot be loaded must not go live.
    service.versions.get(f"{name}@{body.version}")
    with service.database.writing() as session:
        move = aliases.move_alias(session, name, alias, body, caller)
    service.versions.refresh()
    return AliasMove.model_validate(move)


@router.post(
    "/rollback",
    summary="Step `live` back through its history",
    openapi_extra=takes(Forceable, {}, is_required=False),
)
def roll_back(
    service: TheService,
    caller: TheCaller,
    name: ModelName,
    body: Annotated[Forceable, Depends(json_body(Forceable, is_required=False))],
    force: Force = False,
) -> AliasMove:
    """Each call goes one step further back, and restores that step's threshold too.

    One that another move of `live` overtakes gives a 409.
    """
    with service.database.reading() as session:
        rollback = aliases.find_rollback(session, name)
    # Loading may be slow, so it comes before the registry's lock.
    service.versions.get(f"{name}@{rollback.target.version}")
    with service.database.writing() as session:
        move = aliases.roll_back(session, rollback, caller, force=force or body.force)
    service.versions.refresh()
    return AliasMove.model_validate(move)


@router.get("/history", summary="List every move of a model's aliases, the newest first")
def get_history(service: TheService, name: ModelName, cursor: Cursor = None) -> Page[AliasMove]:
    with service.database.reading() as session:
        models.get_model(session, name)
        records, last = page(
            session, select(AliasMoveRecord).filter_by(model=name), AliasMoveRecord.serial, cursor
        )
    return Page[AliasMove](items=records, next=last)


@router.delete("/aliases/{alias}", status_code=204, summary="Delete an alias other than `live`")
def delete_alias(service: TheService, caller: TheCaller, name: ModelName, alias: Alias) -> None:
    with service.database.writing() as session:
        aliases.delete_alias(session, name, alias, caller)
    service.versions.refresh()


@router.get("/traffic", summary="Show a model's split and shadows")
def get_traffic(service: TheService, name: ModelName) -> Traffic:
    with service.database.reading() as session:
        return aliases.get_traffic(session, name)


@router.put(
    "/traffic",
    summary="Split a model's requests among versions, or have some shadow them",
    openapi_extra=takes(TrafficRequest, {"split": {"1": 1.0}, "shadow": []}),
)
def put_traffic(
    service: TheService,
    name: ModelName,
    body: Annotated[TrafficRequest, Depends(json_body(TrafficRequest))],
    force: Force = False,
) -> Traffic:
    """It governs the requests that name no version or alias, and replaces what was set before.

    Requests with the same `Routing-Key` header, or `routing_key` in the query, stay together.
    """
    body.force |= force
    for number in (*body.split, *body.shadow):
        service.versions.get(f"{name}@{number}")
    with service.database.writing() as session:
        traffic = aliases.set_traffic(session, name, body)
    service.versions.refresh()
    return traffic


@router.delete("/traffic", status_code=204, summary="End a model's split and shadows")
def delete_traffic(service: TheService, name: ModelName) -> None:
    put_traffic(service, name, TrafficRequest())
