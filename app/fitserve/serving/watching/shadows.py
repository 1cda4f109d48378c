"""Has shadow versions score requests that are answered already, in a process of its own.

That process runs only on a core that is idle, and touches no database, so it can hold nothing up.
It reads each body afresh, since a shadow has its own levels and may have other features.
"""

import os
import sys
from collections import defaultdict, deque
from contextlib import suppress
from copy import copy
from pathlib import Path
from threading import Event, Thread
from time import monotonic, sleep, time
from typing import Any, NamedTuple

from fitserve.errors import FitserveError
from fitserve.logs import log, log_fault
from fitserve.registry.log import Name
from fitserve.scoring.reader import Reader
from fitserve.serving.helpers import Helpers, load_served
from fitserve.serving.protocols.calls import SHADOW, Call
from fitserve.serving.tally import Tally
from fitserve.serving.versions import Identity
from fitserve.serving.watching.notebook import Notebook
from fitserve.serving.watching.recorder import Recorder
from fitserve.settings import MIB, Settings

_HEADERS = (b"content-type", b"content-encoding", b"inference-header-content-length", b"accept")
_CALLS_AT_ONCE, _BYTES_OF_A_CALL = 1000, 500
_SECONDS_TO_GATHER = 0.05


class Head(NamedTuple):
    """A request but for its body, which reaches the process by a file."""

    shadows: tuple[Identity, ...]
    order: list[str]
    """The features of the version that answered."""
    protocol: Any
    headers: tuple[bytes | None, ...]
    query: bytes
    body_bytes: int
    rows: int
    at: float

    @property
    def held_bytes(self) -> int:
        return _BYTES_OF_A_CALL + self.body_bytes + len(self.query)


Waiting = tuple[Head, bytes]


class Shadows:
    def __init__(self, settings: Settings, recorder: Recorder, tally: Tally) -> None:
        self._settings, self._recorder, self._tally = settings, recorder, tally
        self._helper = Helpers(1)
        self._waiting: deque[Waiting] = deque()
        # Bytes, each counted by one thread alone.
        self._taken = self._done = 0
        self._stopping, self._has_calls = Event(), Event()
        self._thread: Thread | None = None

    def follow(self, call: Call, rows: int) -> None:
        """Only the event loop may call this."""
        shadows = call.shadows
        if self._taken - self._done >= self._settings.log_buffer_bytes:
            for model, version, _ in shadows:
                self._recorder.miss_shadow((model, version), rows, "dropped")
            return
        order, headers = call.served.artifact.reader.names, tuple(map(call.headers.get, _HEADERS))
        head = Head(
            shadows, order, call.protocol, headers, call.query, len(call.body), rows, time()
        )
        self._taken += head.held_bytes
        self._waiting.append((head, call.body))
        self._has_calls.set()
        if self._thread is None:
            self._thread = Thread(target=self._keep_scoring, name="shadows", daemon=True)
            self._thread.start()

    def catch_up(self, seconds: float) -> None:
        """Wait a while for the requests that have been answered so far."""
        taken, deadline = self._taken, monotonic() + seconds
        while self._done < taken and monotonic() < deadline:
            sleep(0.01)

    def close(self, seconds: float) -> None:
        self.catch_up(seconds)
        self._stopping.set()
        self._has_calls.set()
        self._helper.close()
        if self._thread:
            self._thread.join()
        self._miss(list(self._waiting), "dropped")

    def _keep_scoring(self) -> None:
        while self._wait_for_calls():
            calls = [
                self._waiting.popleft() for _ in range(min(len(self._waiting), _CALLS_AT_ONCE))
            ]
            try:
                if calls:
                    self._score(calls)
            except Exception as error:
                failure = error if isinstance(error, FitserveError) else log_fault(error)
                log.warning("shadows not scored", cause=str(failure))
                self._miss(calls, "failed")
                self._stopping.wait(1)
            self._done += sum(head.held_bytes for head, _ in calls)

    def _wait_for_calls(self) -> bool:
        """Return whether to go on. A run costs about as much as one call, so it may grow first."""
        if not self._waiting and not self._stopping.is_set():
            self._has_calls.wait()
            self._has_calls.clear()
            self._stopping.wait(_SECONDS_TO_GATHER)
        return not self._stopping.is_set()

    def _score(self, calls: list[Waiting]) -> None:
        with self._settings.scratch_file() as path:
            with path.open("wb", buffering=MIB) as file:
                file.writelines(body for _, body in calls)
            heads = [head for head, _ in calls]
            notebooks, scored, failed = self._helper.run(_score, self._settings, heads, path)
        for name, notebook in notebooks.items():
            self._recorder.take(name, notebook)
            self._tally.add((*name, "shadow:scored"), scored[name])
        for name, rows in failed.items():
            self._recorder.miss_shadow(name, rows, "failed")

    def _miss(self, calls: list[Waiting], fate: str) -> None:
        for head, _ in calls:
            for model, version, _blob in head.shadows:
                self._recorder.miss_shadow((model, version), head.rows, fate)


def _score(
    settings: Settings, heads: list[Head], path: Path
) -> tuple[dict[Name, Notebook], dict[Name, int], dict[Name, int]]:
    """Return each shadow's notes, and the rows that it scored and that it failed on."""
    _yield_to_all()
    notebooks: dict[Name, Notebook] = defaultdict(Notebook)
    scored: dict[Name, int] = defaultdict(int)
    failed: dict[Name, int] = defaultdict(int)
    loaded: dict[tuple[Identity, int], Any] = {}
    with path.open("rb") as file:
        for head in heads:
            body = file.read(head.body_bytes)
            headers = {key: one for key, one in zip(_HEADERS, head.headers, strict=True) if one}
            for shadow in head.shadows:
                name, key = shadow[:2], (shadow, id(head.order))
                try:
                    if key not in loaded:
                        loaded[key] = None
                        loaded[key] = _load_in_order(shadow, head.order)
                    call = Call(
                        head.protocol, loaded[key], settings, headers, head.query, body, SHADOW
                    )
                    head.protocol(call)
                except Exception as error:
                    if name not in failed:
                        _log_failure(name, error)
                    failed[name] += head.rows
                    continue
                assert call.answered
                notebooks[name].count(call.answered)
                if call.keeping:
                    notebooks[name].keep(call.answered, call.keeping, head.at)
                scored[name] += head.rows
    return (
        {name: one.bind(is_shadow=True) for name, one in notebooks.items()},
        dict(scored),
        dict(failed),
    )


def _log_failure(name: Name, error: Exception) -> None:
    """The message is left out, since it may quote a row."""
    failure = error if isinstance(error, FitserveError) else log_fault(error)
    log.warning("shadow failed", model=name[0], version=name[1], code=failure.code)


def _load_in_order(shadow: Identity, order: list[str]) -> Any:
    """Values that come without names are in the order of the version that answered."""
    served = load_served(shadow)
    if order != served.artifact.reader.names:
        served.artifact = copy(served.artifact)
        served.artifact.__dict__["reader"] = Reader(served.artifact.reader.columns, order)
    return served


def _yield_to_all() -> None:
    with suppress(OSError):
        if sys.platform == "linux":
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        else:
            os.setpriority(os.PRIO_PROCESS, 0, 19)
