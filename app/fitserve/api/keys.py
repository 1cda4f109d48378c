"""`/keys`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Response
from sqlalchemy import select

from fitserve.api.bodies import json_body
from fitserve.api.openapi import takes
from fitserve.api.parameters import Cursor, TheService, shown
from fitserve.registry import keys
from fitserve.registry.database import page
from fitserve.registry.records import KeyRecord
from fitserve.schemas.base import NAME_PATTERN, Page
from fitserve.schemas.keys import Key, KeyRequest, NewKey
from fitserve.serving import example

router = APIRouter(prefix="/keys", tags=["keys"])

_EXAMPLE = {"name": "shop", "scope": "predict", "models": [example.MODEL], "rate_limit": 100}


@router.post("", status_code=201, summary="Make a key", openapi_extra=takes(KeyRequest, _EXAMPLE))
def create_key(
    service: TheService,
    response: Response,
    body: Annotated[KeyRequest, Depends(json_body(KeyRequest))],
) -> NewKey:
    """The answer shows the secret, this once."""
    with service.database.writing() as session:
        key = keys.add_key(session, body)
    service.callers.refresh()
    response.headers["Cache-Control"] = "no-store"
    return key


@router.get("", summary="List the keys, the newest first")
def list_keys(service: TheService, cursor: Cursor = None) -> Page[Key]:
    with service.database.reading() as session:
        records, last = page(session, select(KeyRecord), KeyRecord.serial, cursor)
    return Page[Key](items=records, next=last)


@router.delete("/{id}", status_code=204, summary="Revoke a key")
def delete_key(
    service: TheService,
    id: Annotated[str, Path(pattern=NAME_PATTERN, openapi_examples=shown("0123456789abcdef"))],
) -> None:
    """It stops working everywhere within a second."""
    with service.database.writing() as session:
        keys.delete_key(session, id)
    service.callers.refresh()
