"""The way in for every request: the key, the limit on bodies, and the short cuts to prediction."""

import re
from contextlib import suppress
from functools import lru_cache
from hmac import compare_digest
from urllib.parse import unquote

from fastapi import FastAPI
from starlette.types import Message, Receive, Scope, Send

from fitserve.api.predictor import Predictor, Protocol, find_route
from fitserve.api.problems import problem
from fitserve.errors import FitserveError, TooLarge, Unauthorized
from fitserve.serving.protocols.calls import LOOP, Call
from fitserve.serving.service import Service

PUBLIC_FILES = "/docs/static"
PUBLIC_PATHS = re.compile(
    rf"/health|/ready|/docs|/openapi\.json|{PUBLIC_FILES}/.*"
    r"|/v2/health/(live|ready)|/mlflow/[^/]+/(ping|health)"
)
_LONGEST_ROUTE = 200


class Gate:
    """Refuses by default, so that a new route cannot be left open by an oversight."""

    def __init__(self, app: FastAPI, service: Service, predictor: Predictor) -> None:
        self.app, self._service, self.predictor = app, service, predictor
        self._key = service.settings.admin_key().encode()
        self._max_body_bytes = service.settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        is_prediction = scope["method"] == "POST" and find_route(path)
        try:
            self._check_key(scope, headers)
            receive = self._limit(path, headers, receive)
        except FitserveError as error:
            if is_prediction:
                self.predictor.tally.count(("", "", error.status), 0, 0.0)
            return await problem(error, path)(scope, receive, send)
        if is_prediction:
            # The router and its middleware would cost more than most predictions do.
            return await (await self.predictor.respond(scope, receive))(scope, receive, send)
        # Starlette raises an exception again after its handler has answered and logged it.
        with suppress(Exception):
            await self.app(scope, receive, send)
        return None

    def open_light_call(self, url: bytes, headers: dict[bytes, bytes]) -> Call | None:
        """Begin a POST, if it has the key and asks a version that is loaded for a prediction."""
        path, _, query = url.partition(b"?")
        route = len(path) < _LONGEST_ROUTE and _find_raw_route(path)
        if route and self._has_key(headers) and (served := self._service.versions.loaded(route[1])):
            return Call(route[0], served, self._service.settings, headers, query, b"", LOOP)
        return None

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and compare_digest(key.strip(), self._key)

    def _check_key(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        is_public = scope["method"] in ("GET", "HEAD") and PUBLIC_PATHS.fullmatch(scope["path"])
        if is_public or self._has_key(headers):
            return
        key = headers.get(b"authorization", b"").partition(b" ")[2]
        raise Unauthorized(
            f"The key is {'wrong' if key else 'absent'}. Send `Authorization: Bearer KEY`, with "
            "FITSERVE_API_KEY or else the file `api-key` in the server's data folder."
        )

    def _limit(self, path: str, headers: dict[bytes, bytes], receive: Receive) -> Receive:
        """Refuse a body past its limit: at once if its length is declared, or else as it comes."""
        limit, setting = self._max_body_bytes, "FITSERVE_MAX_BODY_BYTES"
        is_form = path == "/models" and headers.get(b"content-type", b"").lower().startswith(
            b"multipart/"
        )
        if is_form or path == "/datasets":
            limit, setting = self._service.settings.max_upload_bytes, "FITSERVE_MAX_UPLOAD_BYTES"
        if b"content-length" in headers:
            if int(headers[b"content-length"]) > limit:
                raise _too_large(limit, setting)
            return receive
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise _too_large(limit, setting)
            return message

        return counted


@lru_cache(maxsize=4096)
def _find_raw_route(path: bytes) -> tuple[Protocol, str] | None:
    return find_route(unquote(path))


def _too_large(limit: int, setting: str) -> TooLarge:
    return TooLarge(
        f"The body is over the limit of {limit:,} bytes. Send less, or raise {setting}."
    )
