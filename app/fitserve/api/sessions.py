"""`/session`: how a browser signs in, so that it never has to keep a key."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from fitserve.api.gate import SIGN_IN, key_in
from fitserve.api.parameters import TheCaller, TheService
from fitserve.schemas.keys import Session, SignInLink

router = APIRouter(prefix=SIGN_IN, tags=["keys"])


async def _secret(request: Request, response: Response) -> bytes:
    response.headers["Cache-Control"] = "no-store"
    return key_in(dict(request.scope["headers"]))


Secret = Annotated[bytes, Depends(_secret)]


@router.post("", status_code=201, summary="Sign in to the console")
def open_session(service: TheService, caller: TheCaller, secret: Secret) -> Session:
    """Send a key, or the code of a one-time link, as the bearer.

    The answer's `token` then stands for that key, for 12 hours or until the key is revoked.
    """
    return service.callers.open_session(caller, secret)


@router.post("/link", status_code=201, summary="Make a one-time link to the console")
def make_link(service: TheService, caller: TheCaller, secret: Secret) -> SignInLink:
    """It signs one browser in with this key's rights, within 15 minutes."""
    return service.callers.make_link(caller, secret)


@router.delete("", status_code=204, summary="Sign out of the console")
def close_session(service: TheService, secret: Secret) -> None:
    """The token stops working everywhere within a second. Sent with a key, this does nothing."""
    service.callers.close_session(secret)
