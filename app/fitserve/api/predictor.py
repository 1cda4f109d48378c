"""Runs a prediction, of any protocol, in the lightest lane that suits it, and counts it."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from math import inf
from time import perf_counter
from typing import Any

from fastapi import Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from fitserve.api.problems import as_failure, problem
from fitserve.processes import Result, count_cores
from fitserve.serving.helpers import Helpers, answer_apart
from fitserve.serving.protocols import inference, mlflow, native
from fitserve.serving.protocols.calls import (
    MOST_LOOP_BYTES,
    MOST_LOOP_NUMBER_BYTES,
    THREAD,
    Call,
    Reply,
    TooHeavy,
)
from fitserve.serving.service import Service
from fitserve.serving.tally import Tally
from fitserve.serving.watching.notebook import Notebook
from fitserve.serving.watching.recorder import Recorder
from fitserve.serving.watching.shadows import Shadows

Protocol = Callable[[Call], Reply]

# In multiplications for each feature, which is then less than parsing it costs.
_MOST_CHEAP_COST = 50
_SECONDS_FOR_SHADOWS = 5
_ROUTES = {
    re.compile(r"/predict/([^/]+)"): native.predict,
    re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer"): inference.infer,
    re.compile(r"/mlflow/([^/]+)/invocations"): mlflow.invoke,
}


def find_route(path: str) -> tuple[Protocol, str] | None:
    """Return the protocol and the model's reference, if this is a path to predict by."""
    for pattern, protocol in _ROUTES.items():
        if match := pattern.fullmatch(path):
            return protocol, "@".join(filter(None, match.groups()))
    return None


class Predictor:
    def __init__(self, service: Service, tally: Tally) -> None:
        self.tally = tally
        self._service = service
        self._small_at = -inf
        self._helpers = Helpers(count_cores())
        self._recorder = Recorder(service.log, tally, service.settings.log_buffer_bytes)
        self._shadows = Shadows(service.settings, self._recorder, tally)
        # Each further thread is one more that the event loop may have to wait for.
        self._threads = ThreadPoolExecutor(min(count_cores() + 1, 4), "predict")
        self._waiters = ThreadPoolExecutor(count_cores(), "helper")

    def may_hold(self, call: Call, size: int) -> bool:
        """Whether a body that has reached this size may yet be answered on the event loop."""
        if size > self._service.settings.max_body_bytes:
            return False
        # A batch for a cheap model is spared the thread while no small request needs the loop.
        return size <= MOST_LOOP_BYTES or (
            size <= MOST_LOOP_NUMBER_BYTES
            and call.served.artifact.cost <= _MOST_CHEAP_COST * len(call.served.artifact.features)
            and perf_counter() > self._small_at + 1
        )

    def try_now(self, call: Call, started: float) -> Reply | None:
        """Answer on the event loop, or leave the call, and any error in it, to `respond`."""
        try:
            reply = call.protocol(call)
        except Exception:
            return None
        if len(call.body) <= MOST_LOOP_BYTES:
            self._small_at = started
        self._recorder.note(call.served.name, call.answered, call.keeping)  # type: ignore[arg-type]
        if call.shadows:
            self._shadows.follow(call, reply.rows)
        self.tally.count(call.served.success, reply.rows, perf_counter() - started)
        return reply

    async def respond(self, scope: Scope, receive: Receive) -> Response:
        started, served, rows = perf_counter(), None, 0
        found = find_route(scope["path"])
        assert found
        try:
            chunks, versions = await _read_chunks(receive), self._service.versions
            route = versions.loaded(found[1]) or await run_in_threadpool(versions.route, found[1])
            headers, query, settings = (
                dict(scope["headers"]),
                scope["query_string"],
                self._service.settings,
            )
            served, threshold, shadows = route.choose(headers, query)
            call = Call(found[0], served, settings, headers, query, b"", THREAD, threshold, shadows)
            is_gone = scope["state"]["is_gone"]
            done = await _run_in_turn(is_gone, self._threads, _try_in_thread, call, chunks)
            reply, notebook = done or await _run_in_turn(
                is_gone, self._waiters, self._helpers.answer, call
            )
            self._recorder.take(served.name, notebook)
            if shadows:
                self._shadows.follow(call, reply.rows)
            response, rows = Response(reply.body, media_type=reply.media_type.decode()), reply.rows
            response.raw_headers += [*served.headers, *reply.headers]
        except Exception as error:
            response = problem(as_failure(error), scope["path"])
        # Names that no version has get no labels of their own, since callers can make up any.
        model, version = (served.model, served.version) if served else ("", "")
        self.tally.count((model, version, response.status_code), rows, perf_counter() - started)
        return response

    def start(self) -> None:
        self._recorder.start()

    def catch_up(self) -> None:
        """Put what this process has answered so far in the log. This blocks."""
        self._shadows.catch_up(_SECONDS_FOR_SHADOWS)
        self._recorder.flush()

    def close(self) -> None:
        self._shadows.close(_SECONDS_FOR_SHADOWS)
        self._recorder.close()
        self._helpers.close()


def _run_in_turn(
    is_gone: Callable[[], bool], pool: ThreadPoolExecutor, step: Callable[..., Result], *inputs: Any
) -> asyncio.Future[Result]:
    """Nothing is begun for a client that left while it waited."""

    def run() -> Result:
        if is_gone():
            raise ClientDisconnect
        return step(*inputs)

    return asyncio.get_running_loop().run_in_executor(pool, copy_context().run, run)


def _try_in_thread(call: Call, chunks: list[bytes]) -> tuple[Reply, Notebook] | None:
    call.body = b"".join(chunks)
    chunks.clear()
    try:
        return answer_apart(call)
    except TooHeavy:
        return None


async def _read_chunks(receive: Receive) -> list[bytes]:
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        if not message.get("more_body"):
            return chunks
    raise ClientDisconnect
