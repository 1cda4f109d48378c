"""`/health` and `/ready`, which need no key."""

from typing import Literal

from fastapi import APIRouter

from fitserve.api.parameters import TheService
from fitserve.errors import Unavailable
from fitserve.schemas.base import Answer

router = APIRouter(tags=["health"])


class Health(Answer):
    status: Literal["ok"] = "ok"


@router.get("/health", summary="Check that the process is up")
async def health() -> Health:
    return Health()


@router.get("/ready", summary="Check that the process can predict")
async def ready(service: TheService) -> Health:
    """It stays ready while the database is away, since loaded versions go on answering."""
    if not service.is_ready:
        raise Unavailable("The service is still loading its models.")
    return Health()
