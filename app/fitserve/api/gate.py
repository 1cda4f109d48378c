"""The way in for every request: the key, the limit on bodies, and the short cut to prediction."""

from contextlib import suppress
from hmac import compare_digest

from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from fitserve.api.predict import answer_request
from fitserve.api.problems import as_failure, problem
from fitserve.errors import TooLarge, Unauthorized
from fitserve.serving.service import Service

PUBLIC_PATHS = frozenset({"/health", "/ready", "/docs", "/openapi.json"})
PUBLIC_FILES = "/docs/static/"
_PREDICT = "/predict/"
_JSON = (b"content-type", b"application/json")


class Gate:
    """Refuses by default, so that a new route cannot be left open by an oversight."""

    def __init__(self, app: FastAPI, service: Service) -> None:
        self.app, self._service = app, service
        self._key = service.settings.admin_key().encode()
        self._max_body_bytes = service.settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        is_prediction = (
            scope["method"] == "POST" and path.startswith(_PREDICT) and path.count("/") == 2
        )
        try:
            self._check_key(scope, headers.get(b"authorization", b""))
            receive = self._limit(path, headers, receive)
            if is_prediction:
                # The router and its middleware would cost more than the prediction does.
                reference, body = path[len(_PREDICT) :], await _read_body(receive)
                content = await answer_request(
                    self._service, reference, body, headers, scope["query_string"]
                )
        except Exception as error:
            return await problem(as_failure(error))(scope, receive, send)
        if is_prediction:
            length = (b"content-length", b"%d" % len(content))
            await send({"type": "http.response.start", "status": 200, "headers": [_JSON, length]})
            return await send({"type": "http.response.body", "body": content})
        # Starlette raises an exception again after its handler has answered and logged it.
        with suppress(Exception):
            await self.app(scope, receive, send)
        return None

    def _check_key(self, scope: Scope, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() == b"bearer" and compare_digest(key.strip(), self._key):
            return
        path = scope["path"]
        if scope["method"] in ("GET", "HEAD") and (
            path in PUBLIC_PATHS or path.startswith(PUBLIC_FILES)
        ):
            return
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


async def _read_body(receive: Receive) -> bytes:
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


def _too_large(limit: int, setting: str) -> TooLarge:
    return TooLarge(
        f"The body is over the limit of {limit:,} bytes. Send less, or raise {setting}."
    )
