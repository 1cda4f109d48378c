"""Child processes: supervised, at a low priority, and never outliving their parent."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib import import_module
from math import ceil, inf
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext
from threading import Lock, Thread
from time import monotonic
from typing import Any, TypeVar, cast

import psutil
from structlog.contextvars import bind_contextvars, get_contextvars

from fitserve.errors import FitserveError
from fitserve.leftovers import hold_sockets
from fitserve.logs import configure_logs, log_fault
from fitserve.settings import MIB, container_limits

Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_BETWEEN_SURVEYS = 1.0
_SECONDS_BETWEEN_REPORTS = 0.1


class Stopped(Exception):
    """A child gave no answer. The message says why, as the rest of a sentence about it."""


class OutOfMemory(Stopped):
    """The child passed its limit of memory, and was stopped."""

    def __init__(self, memory_bytes: float) -> None:
        super().__init__(f"passed the limit of {memory_bytes // MIB:,.0f} MiB of memory")


class OutOfTime(Stopped):
    """The child passed its limit of time, and was stopped."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"took over {seconds:g} seconds")


class Crash(Stopped):
    """The child ended without an answer."""

    def __init__(self, exit_code: int | None) -> None:
        is_killed = exit_code == -signal.SIGKILL
        super().__init__(
            "was killed, perhaps for lack of memory"
            if is_killed
            else f"ended with code {exit_code}"
        )


def count_cores() -> int:
    """Return the number of cores that this process may run on, and has the time of."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    match container_limits("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            return min(cores, ceil(quota / period))
    return cores


def on_parent_exit(action: Callable[[], object]) -> None:
    """Call `action` when the process that started this one ends, however it ends."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            action()

        Thread(target=watch, name="parent-watch", daemon=True).start()


@dataclass(frozen=True)
class Supervisor:
    """Forks children from a process that has imported `preload`, and has computed nothing.

    A process has one such server, which the first child starts.
    """

    preload: list[str]
    turns: AbstractContextManager[object] = field(default_factory=nullcontext)
    """What a child waits for, where only so many may run at once."""

    def context(self) -> ForkServerContext:
        # Threads that spin while they wait would slow the API and the other children.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
        hold_sockets()
        processes = multiprocessing.get_context("forkserver")
        # Each child imports the main script again, and so the command's module.
        processes.set_forkserver_preload(["fitserve.forking", *self.preload, "fitserve.cli.main"])
        return processes

    def run(
        self,
        task: Callable[..., Result],
        arguments: tuple[Any, ...] = (),
        *,
        memory_bytes: float = inf,
        seconds: float = inf,
        keep_going: Callable[[float, Any], bool] | None = None,
    ) -> Result | None:
        """Return the task's result, or None once `keep_going` says no.

        Given `keep_going`, the task gets a last argument to report to it by: its progress, and
        if it likes a note, of which the latest is passed on.
        """
        with self.turns:
            return self._run(task, arguments, memory_bytes, seconds, keep_going)

    def call(
        self,
        task: Callable[..., Result],
        arguments: tuple[Any, ...],
        errors: Mapping[type[Stopped], Callable[[Stopped], FitserveError]],
        *,
        memory_bytes: float,
        seconds: float = inf,
    ) -> Result:
        """Return the task's result. `errors` words, for a caller, each way of being stopped."""
        try:
            return cast(
                Result, self.run(task, arguments, memory_bytes=memory_bytes, seconds=seconds)
            )
        except tuple(errors) as cause:
            kind = next(kind for kind in errors if isinstance(cause, kind))
            raise errors[kind](cause) from cause

    def _run(
        self,
        task: Callable[..., Result],
        arguments: tuple[Any, ...],
        memory_bytes: float,
        seconds: float,
        keep_going: Callable[[float, Any], bool] | None,
    ) -> Result | None:
        processes = self.context()
        pipe, far_end = processes.Pipe(duplex=False)
        inputs = far_end, task, arguments, bool(keep_going), get_contextvars()
        child = processes.Process(target=_serve, args=inputs)
        with far_end:
            try:
                child.start()
            except (EOFError, ConnectionError) as error:
                # The fork server was killed. The next child starts another.
                pipe.close()
                raise Crash(-signal.SIGKILL) from error
        progress, deadline, has_finished = 0.0, monotonic() + seconds, False
        note, memory, process = None, _Memory(child.pid), None
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(child.pid)
        try:
            while True:
                if pipe.poll(_SECONDS_BETWEEN_CHECKS):
                    kind, value = pipe.recv()
                    if kind == "error":
                        raise OutOfMemory(memory_bytes) if isinstance(value, MemoryError) else value
                    if kind == "result":
                        has_finished = True
                        return value
                    progress, note = max(progress, value[0]), value[1] or note
                if keep_going and not keep_going(progress, note):
                    return None
                if monotonic() > deadline:
                    raise OutOfTime(seconds)
                if memory.measure() > memory_bytes:
                    raise OutOfMemory(memory_bytes)
        except (EOFError, OSError) as error:
            child.join()
            raise Crash(child.exitcode) from error
        finally:
            pipe.close()
            # One that has answered is exiting, and freeing a large table would keep us waiting.
            if not has_finished:
                # `child.kill` does nothing once the fork server has died, though the child lives.
                with suppress(psutil.NoSuchProcess):
                    if process:
                        process.kill()
                child.join()


class _Memory:
    """Watches a process and its forks."""

    def __init__(self, pid: int | None) -> None:
        self._pid, self._of_forks, self._due = pid, 0, monotonic() + _SECONDS_BETWEEN_SURVEYS

    def measure(self) -> int:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if monotonic() > self._due:
                self._due = monotonic() + _SECONDS_BETWEEN_SURVEYS
                self._of_forks = sum(
                    fork.memory_full_info().uss for fork in psutil.Process(self._pid).children()
                )
        return private_bytes(self._pid) + self._of_forks


def private_bytes(pid: int | None) -> int:
    with suppress(psutil.NoSuchProcess):
        usage = psutil.Process(pid).memory_info()
        # Mapped files count as resident, though the system can drop them at will.
        return usage.rss - getattr(usage, "shared", 0)
    return 0


def call_by_name(module: str, function: str, *arguments: Any) -> Any:
    """A task whose module the parent need not import."""
    # Imports make many objects and no garbage, and collections would take a fifth of their time.
    gc.disable()
    try:
        task = getattr(import_module(module), function)
    finally:
        gc.enable()
    return task(*arguments)


def _serve(
    pipe: Connection,
    task: Callable[..., Any],
    arguments: tuple[Any, ...],
    reports: bool,
    context: dict[str, Any],
) -> None:
    on_parent_exit(lambda: os._exit(1))
    # A signal to the whole process group is for the parent, which decides what becomes of this.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(10)
    configure_logs()
    bind_contextvars(**context)
    lock, last_report = Lock(), 0.0

    def report(done: float, note: object = None) -> None:
        nonlocal last_report
        if note or monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
            with lock:
                last_report = monotonic()
                pipe.send(("progress", (float(done), note)))

    outcome: tuple[str, object]
    try:
        outcome = "result", task(*arguments, *[report] * reports)
    except FitserveError as error:
        outcome = "error", error
    except MemoryError:
        outcome = "error", MemoryError()
    except BaseException as error:
        outcome = "error", log_fault(error)
    with lock:
        pipe.send(outcome)
        os._exit(0)
