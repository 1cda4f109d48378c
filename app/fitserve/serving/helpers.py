"""Processes that answer the calls which would hold the GIL against the small ones."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from time import time
from typing import Any

from structlog.contextvars import bound_contextvars, get_contextvars
from threadpoolctl import threadpool_limits

from fitserve.errors import FitserveError, Unavailable
from fitserve.logs import configure_logs, log_fault
from fitserve.processes import Result, on_parent_exit
from fitserve.scoring.archive import load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.serving.protocols.calls import HELPER, Call, Reply
from fitserve.serving.versions import Identity, Served
from fitserve.serving.watching.notebook import Notebook
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.uploads import HELPERS


class Helpers:
    """Starts a process when it is first needed, up to a number."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._pool: ProcessPoolExecutor | None = None
        self._lock = Lock()

    def answer(self, call: Call) -> tuple[Reply, Notebook]:
        """This blocks, but never with the GIL: bodies go by files, since pickling would hold it."""
        served = call.served
        version = served.model, served.version, served.blob
        with call.settings.scratch_file() as path:
            path.write_bytes(call.body)
            arguments = call.protocol, version, call.settings, call.headers, call.query
            reply, notebook = self.run(_answer, *arguments, call.threshold, path)
            return replace(reply, body=path.read_bytes()), notebook

    def run(self, task: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            pool = self._pool = self._pool or ProcessPoolExecutor(
                self._most, HELPERS.context(), _start
            )
        try:
            return pool.submit(_within, get_contextvars(), task, *arguments).result()
        except (BrokenProcessPool, EOFError, ConnectionError) as error:
            with self._lock:
                self._pool = None if self._pool is pool else self._pool
            raise Unavailable(
                "A helper process was killed, perhaps for lack of memory. Send fewer rows."
            ) from error

    def close(self) -> None:
        if self._pool:
            # The pool has no public way to stop work that has begun.
            for process in list((self._pool._processes or {}).values()):
                process.kill()
            self._pool.shutdown(cancel_futures=True)


def answer_apart(call: Call) -> tuple[Reply, Notebook]:
    """Answer in a thread or a helper, with the notes for it to hand over."""
    reply, notebook = call.protocol(call), Notebook()
    assert call.answered
    notebook.count(call.answered)
    if call.keeping:
        notebook.keep(call.answered, call.keeping, time())
    return reply, notebook.bind()


def _within(context: dict[str, Any], task: Callable[..., Result], *arguments: Any) -> Result:
    with bound_contextvars(**context):
        return task(*arguments)


def _start() -> None:
    on_parent_exit(lambda: os._exit(1))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    threadpool_limits(1, "blas")
    configure_logs()


def _answer(
    protocol: Any,
    version: Identity,
    settings: Settings,
    headers: dict[bytes, bytes],
    query: bytes,
    threshold: float | None,
    path: Path,
) -> tuple[Reply, Notebook]:
    try:
        served = load_served(version)
        call = Call(
            protocol, served, settings, headers, query, path.read_bytes(), HELPER, threshold
        )
        reply, notebook = answer_apart(call)
        path.write_bytes(reply.body)
        return replace(reply, body=b""), notebook
    except FitserveError:
        raise
    except Exception as error:
        raise log_fault(error) from None


def load_served(version: Identity) -> Served:
    """Load a version in a helper, which keeps the last few."""
    return Served(*version, _load(version[2]))


@lru_cache(maxsize=4)
def _load(blob: str) -> Artifact:
    return load_artifact(Store(Settings()).get(blob))
