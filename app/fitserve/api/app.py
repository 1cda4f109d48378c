"""Assembles the application."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from threadpoolctl import threadpool_limits

from fitserve.api import (
    aliases,
    datasets,
    health,
    jobs,
    keys,
    metrics,
    models,
    ops,
    predict,
    protocols,
    sessions,
    training,
    transfer,
    watching,
)
from fitserve.api.access import authorize
from fitserve.api.gate import DOCS_FILES, PUBLIC_PATHS, Gate
from fitserve.api.openapi import complete_schema
from fitserve.api.pages import serve_console
from fitserve.api.predictor import Predictor
from fitserve.api.problems import handle_problems
from fitserve.errors import Unavailable
from fitserve.leftovers import clear_leftovers
from fitserve.logs import configure_logs, log_fault
from fitserve.processes import on_parent_exit
from fitserve.serving.callers import RateLimits
from fitserve.serving.service import Service
from fitserve.serving.tally import Tally
from fitserve.serving.watching.gauges import Gauges
from fitserve.settings import Settings

_SECONDS_BETWEEN_REFRESHES, _SECONDS_BETWEEN_TIDYINGS = 0.25, 5
_DESCRIPTION = """Post a table; get a versioned, honestly evaluated, very fast prediction endpoint.

Press **Authorize** and give the key that `fitserve serve` told you of. The examples work on a
service that was started with `--example`. Every error is an RFC 9457 problem document."""


def create_app(tally: Tally, limits: RateLimits) -> Gate:
    """Return the ASGI application, on a database that is up to date."""
    configure_logs()
    service = Service(Settings())
    predictor = Predictor(service, tally)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        on_parent_exit(lambda: os.kill(os.getpid(), signal.SIGTERM))
        # More cores come from more processes. BLAS's own threads would only get in their way.
        threadpool_limits(1, "blas")
        # The collector would otherwise walk every imported object in the middle of a batch.
        gc.freeze()
        # The event loop waits this long, several times in a request, while a thread has the GIL.
        sys.setswitchinterval(0.0002)
        # Apart, so that a version which is slow to load never delays a key's revocation.
        steps = service.callers.refresh, partial(_refresh_versions, service)
        followers = [
            asyncio.create_task(_repeat(step, _SECONDS_BETWEEN_REFRESHES)) for step in steps
        ]
        tidy = partial(clear_leftovers, service.settings.folder("scratch"))
        followers.append(asyncio.create_task(_repeat(tidy, _SECONDS_BETWEEN_TIDYINGS)))
        predictor.start()
        yield
        for follower in followers:
            follower.cancel()
        predictor.close()

    app = FastAPIOffline(
        title="fitserve",
        version=version("fitserve"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        dependencies=[Depends(authorize)],
        # Behind a proxy, its redirect would lead from HTTPS to HTTP.
        redirect_slashes=False,
        redoc_url=None,
        static_url=DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.predictor = service, predictor
    app.state.gauges = Gauges(service)
    routers = datasets, training, jobs, predict, metrics, watching, models, aliases, transfer, keys
    for module in (*routers, sessions, protocols, health, ops):
        app.include_router(module.router)
    serve_console(app)
    handle_problems(app)
    complete_schema(app, PUBLIC_PATHS)
    return Gate(app, service, predictor, limits)


def _refresh_versions(service: Service) -> None:
    service.versions.refresh()
    if not service.is_ready:
        service.callers.refresh()
        service.versions.preload()
        service.is_ready = True


async def _repeat(step: Callable[[], None], seconds: float) -> None:
    while True:
        try:
            with suppress(Unavailable):
                # Not in the routes' pool of threads, which may all be busy.
                await asyncio.to_thread(step)
        except Exception as error:
            log_fault(error, task="refresh")
        await asyncio.sleep(seconds)
