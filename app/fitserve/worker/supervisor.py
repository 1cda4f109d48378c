"""Runs one fit in a child process, within limits of time and memory."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

import psutil

from fitserve.errors import FitFailed, FitserveError
from fitserve.settings import MIB, Settings
from fitserve.training.outcome import Trained

_SECONDS_BETWEEN_CHECKS = 0.1
_processes = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    """Start the process that fits are forked from, and wait until it has its libraries."""
    # Threads that spin while they wait would slow the API and the other fits.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    _processes.set_forkserver_preload(["fitserve.worker.template", "fitserve.cli.main", __name__])
    child = _processes.Process(target=os.getpid)
    child.start()
    child.join()


def supervise(
    settings: Settings, arguments: tuple[Any, ...], keep_going: Callable[[float], bool]
) -> Trained | None:
    """Return the fit's result, or None once `keep_going`, which gets the progress, says no."""
    memory_limit = settings.fit_memory_bytes or psutil.virtual_memory().total // 2
    deadline = monotonic() + settings.fit_timeout_seconds
    pipe, far_end = _processes.Pipe(duplex=False)
    child = _processes.Process(target=_fit, args=(far_end, settings, *arguments))
    child.start()
    far_end.close()
    progress = 0.0
    try:
        while True:
            if pipe.poll(_SECONDS_BETWEEN_CHECKS):
                message = pipe.recv()
                if isinstance(message, FitserveError):
                    raise message
                if not isinstance(message, float):
                    return message
                progress = message
            if not keep_going(progress):
                return None
            if monotonic() > deadline:
                raise FitFailed(
                    f"The fit passed its time limit of {settings.fit_timeout_seconds:g} seconds. "
                    "Use fewer rows or a smaller model, or raise FITSERVE_FIT_TIMEOUT_SECONDS."
                )
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(child.pid).memory_info().rss > memory_limit:
                    raise FitFailed(
                        f"The fit passed its memory limit of {memory_limit // MIB:,} MiB. Use "
                        "fewer rows or a smaller model, or raise FITSERVE_FIT_MEMORY_BYTES."
                    )
    except (EOFError, OSError) as error:
        child.join()
        raise Crash(child.exitcode) from error
    finally:
        child.kill()
        child.join()
        child.close()
        pipe.close()


class Crash(Exception):
    """The child ended without an answer."""

    def __init__(self, exit_code: int | None) -> None:
        is_killed = exit_code == -signal.SIGKILL
        cause = (
            "was killed, perhaps for lack of memory"
            if is_killed
            else f"ended with code {exit_code}"
        )
        super().__init__(f"the fit's process {cause}")


def _fit(pipe: Connection, *arguments: Any) -> None:
    # By name, so that the worker's own process loads no training library.
    import_module("fitserve.worker.child").fit(pipe, *arguments)
