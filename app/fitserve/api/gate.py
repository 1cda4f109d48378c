"""The way in for every request: the key, the limits, and the short cuts to prediction."""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache
from math import ceil
from time import monotonic
from urllib.parse import unquote

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from fitserve.api.capacity import Admission, Capacity
from fitserve.api.predictor import Predictor, Protocol, find_route
from fitserve.api.problems import problem
from fitserve.api.tracing import trace
from fitserve.errors import FitserveError, RateLimited, Unauthorized, Unavailable
from fitserve.schemas.keys import Caller
from fitserve.serving.callers import RateLimits
from fitserve.serving.protocols.calls import LOOP, Call, Reply
from fitserve.serving.service import Service
from fitserve.settings import KEY_PREFIX

DOCS_FILES, CONSOLE_FILES, SIGN_IN = "/docs/static", "/console", "/session"
PUBLIC_PATHS = re.compile(
    rf"/|/health|/ready|/docs|/openapi\.json|({DOCS_FILES}|{CONSOLE_FILES})/.*"
    r"|/v2/health/(live|ready)|/mlflow/[^/]+/(ping|health)"
)
_LONGEST_ROUTE = 200


class Gate:
    """Refuses by default, so that a new route cannot be left open by an oversight."""

    def __init__(
        self, app: FastAPI, service: Service, predictor: Predictor, limits: RateLimits
    ) -> None:
        self.app, self.service, self.predictor = app, service, predictor
        self._callers, self._limits = service.callers, limits
        self.capacity = Capacity(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        prediction = scope["method"] == "POST" and find_route(path)
        send, admission = trace(scope, headers, send), Admission(self.capacity, path, headers)
        try:
            is_public = scope["method"] in ("GET", "HEAD") and PUBLIC_PATHS.fullmatch(path)
            caller = scope["caller"] = None if is_public else await self._admit(scope, headers)
            if caller and prediction:
                caller.require_model(prediction[1])
            if caller:
                receive = admission.enter(receive, is_prediction=bool(prediction))
            if prediction:
                # The router and its middleware would cost more than most predictions do.
                return await (await self.predictor.respond(scope, receive))(scope, receive, send)
            # Starlette raises an exception again after its handler has answered and logged it.
            with suppress(Exception):
                await self.app(scope, receive, send)
        except FitserveError as error:
            if prediction:
                self.predictor.tally.count(("", "", error.status), 0, 0.0)
            await problem(error, path)(scope, receive, send)
        finally:
            admission.release()
        return None

    def open_light_call(self, url: bytes, headers: dict[bytes, bytes]) -> Call | None:
        """Begin a POST, if its key may ask a version that is loaded for a prediction."""
        path, _, query = url.partition(b"?")
        found = len(path) < _LONGEST_ROUTE and _find_raw_route(path)
        caller = found and self._callers.find(key_in(headers))
        if not (found and caller and (route := self.service.versions.loaded(found[1]))):
            return None
        if not (caller.sees(route.served.model) and self._callers.is_trusted(caller)):
            return None
        served, threshold, shadows = route.choose(headers, query)
        settings = self.service.settings
        return Call(
            found[0], served, settings, headers, query, b"", LOOP, threshold, shadows, caller
        )

    def try_light_call(self, call: Call, started: float) -> Reply | None:
        """Only an answer is charged here, since anything else comes through the gate again."""
        if not ((caller := call.caller) and caller.rate_limit):
            return self.predictor.try_now(call, started)
        if self._limits.wait(caller) <= 0 and (reply := self.predictor.try_now(call, started)):
            self._limits.charge(caller)
            return reply
        return None

    async def _admit(self, scope: Scope, headers: dict[bytes, bytes]) -> Caller:
        key, started = key_in(headers), monotonic()
        is_signing_in = (scope["method"], scope["path"]) == ("POST", SIGN_IN)
        may_be_new = is_signing_in or key.startswith(KEY_PREFIX.encode())
        # Another process may have made this key a moment ago.
        while not (caller := self._callers.find(key, may_be_link=is_signing_in)):
            if self._callers.checked_at > started or not may_be_new:
                raise Unauthorized(
                    f"The key is {'wrong or revoked' if key else 'absent'}. Send `Authorization: "
                    "Bearer KEY`. The admin key is FITSERVE_API_KEY, or else the file `api-key` in "
                    "the server's data folder."
                )
            if monotonic() > started + 1:
                break
            await asyncio.sleep(0.02)
        if not (caller and self._callers.is_trusted(caller)):
            raise Unavailable("The key cannot be checked, since the database is out of reach.")
        if caller.rate_limit:
            if (seconds := self._limits.wait(caller)) > 0:
                raise RateLimited(
                    f"This key is limited to {caller.rate_limit:g} requests a second. Wait, or "
                    "send more rows in each request.",
                    ceil(seconds),
                )
            self._limits.charge(caller)
        return caller


def key_in(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


@lru_cache(maxsize=4096)
def _find_raw_route(path: bytes) -> tuple[Protocol, str] | None:
    return find_route(unquote(path))
