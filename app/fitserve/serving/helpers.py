"""Processes that answer the calls which would hold the GIL against the small ones."""

import os
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import lru_cache
from multiprocessing import active_children
from pathlib import Path
from threading import Lock
from typing import Any

from threadpoolctl import threadpool_limits

from fitserve.errors import FitserveError, Unavailable
from fitserve.logs import configure_logs, log_fault
from fitserve.processes import count_cores, on_parent_exit
from fitserve.scoring.archive import load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.serving.protocols.calls import HELPER, Call, Reply
from fitserve.serving.versions import Served
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.uploads import HELPERS


class Helpers:
    """Starts a process when it is first needed, and at most one for each core."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._lock = Lock()

    def answer(self, call: Call) -> Reply:
        """This blocks, but never with the GIL: bodies go by files, since pickling would hold it."""
        with self._lock:
            pool = self._pool = self._pool or ProcessPoolExecutor(
                count_cores(), HELPERS.context(), _start
            )
        served = call.served
        version = served.model, served.version, served.blob
        with call.settings.scratch_file() as path:
            path.write_bytes(call.body)
            arguments = call.protocol, version, call.settings, call.headers, call.query, path
            try:
                reply = pool.submit(_answer, *arguments).result()
            except BrokenProcessPool as error:
                with self._lock:
                    self._pool = None if self._pool is pool else self._pool
                raise Unavailable(
                    "The process for large requests was killed, perhaps for lack of memory. Try "
                    "again, with fewer rows."
                ) from error
            return replace(reply, body=path.read_bytes())

    def close(self) -> None:
        if self._pool:
            for process in active_children():
                process.kill()
            self._pool.shutdown(cancel_futures=True)


def _start() -> None:
    on_parent_exit(lambda: os._exit(1))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    threadpool_limits(1, "blas")
    configure_logs()


def _answer(
    protocol: Any,
    version: tuple[str, int, str],
    settings: Settings,
    headers: dict[bytes, bytes],
    query: bytes,
    path: Path,
) -> Reply:
    try:
        served = Served(*version, _load(version[2]), size=0)
        reply = protocol(
            Call(protocol, served, settings, headers, query, path.read_bytes(), HELPER)
        )
        path.write_bytes(reply.body)
    except FitserveError:
        raise
    except Exception as error:
        raise log_fault(error) from None
    return replace(reply, body=b"")


@lru_cache(maxsize=2)
def _load(blob: str) -> Artifact:
    return load_artifact(Store(Settings()).get(blob))
