"""An HTTP connection that no slow, silent or endless client can hold on to."""

from asyncio import Transport
from time import perf_counter
from typing import cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from fitserve.api.gate import Gate
from fitserve.api.problems import problem
from fitserve.errors import FitserveError, MalformedBody, Overloaded, TooLarge, TooSlow

_MOST_HEAD_BYTES = 128 * 1024
_LEAST_BYTES_A_SECOND = 1024
# A request may be on its way when the service begins to stop.
_SECONDS_OF_GRACE = 0.3
NOTHING, HEAD, BODY = range(3)


class Guarded(HttpToolsProtocol):
    """A subclass keeps `awaiting`, `started` and `loose_bytes` up to date."""

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.gate = cast(Gate, self.app)
        self.awaiting, self.started = NOTHING, perf_counter()
        self.loose_bytes = 0
        """Of the reads since the last one that had part of a body, or ended a request."""
        self.is_last = False
        settings = self.gate.capacity.settings
        self._period = settings.client_timeout_seconds
        self._received = self._held = 0
        # At the last look: the request that was coming, the bytes received, and those unsent.
        self._last: tuple[float | None, int, int] = None, 0, 0
        self._timer = self.loop.call_later(self._period, self._look)
        if len(self.connections) > settings.max_connections:
            self._refuse(Overloaded("The service has too many connections. Try again shortly."))

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._hold(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self.loose_bytes += len(data)
        super().data_received(data)
        # The parser would gather a head, or a trailer, of any length.
        if self.loose_bytes > _MOST_HEAD_BYTES:
            self._refuse(TooLarge(f"The address and headers are over {_MOST_HEAD_BYTES:,} bytes."))

    def pause_writing(self) -> None:
        self._hold(self.transport.get_write_buffer_size())
        super().pause_writing()

    def resume_writing(self) -> None:
        self._hold(0)
        super().resume_writing()

    def shutdown(self) -> None:
        """Answer what has begun or comes in a moment, as the connection's last."""
        self.is_last = self.gate.service.is_stopping = True
        if self.cycle:
            self.cycle.keep_alive = False
        self.loop.call_later(_SECONDS_OF_GRACE, self._close_when_idle)

    def send_400_response(self, msg: str) -> None:
        self._refuse(MalformedBody("The request is not valid HTTP, or its URL is over 64 kB."))

    def is_free(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _is_idle(self) -> bool:
        return self.is_free() and self.awaiting == NOTHING

    def _close_when_idle(self) -> None:
        if self._is_idle():
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(_SECONDS_OF_GRACE, self._close_when_idle)

    def _hold(self, size: int) -> None:
        """An answer that waits for its reader takes the room of a body."""
        self.gate.capacity.memory.used += size - self._held
        self._held = size

    def _look(self) -> None:
        self._timer = self.loop.call_later(self._period, self._look)
        least, unsent = _LEAST_BYTES_A_SECOND * self._period, self.transport.get_write_buffer_size()
        # While we do not read, the wait is not the client's.
        coming = self.started if self.awaiting and not self.flow.read_paused else None
        (was_coming, received, was_unsent), self._last = (
            self._last,
            (coming, self._received, unsent),
        )
        is_old = perf_counter() > self.started + self.timeout_keep_alive
        if unsent and 0 <= was_unsent - unsent < min(least, was_unsent):
            self.transport.abort()
        elif coming and coming == was_coming and self._received - received < least:
            self._refuse(TooSlow("The request stalled, or came at under 1 kB a second."))
        elif self._is_idle() and self.timeout_keep_alive_task is None and is_old:
            self.transport.close()

    def _refuse(self, error: FitserveError) -> None:
        is_answered = self.cycle and self.cycle.more_body and self.cycle.response_started
        if not (is_answered or self.transport.is_closing()):
            response = problem(error, "")
            lines = (b"%b: %b\r\n" % pair for pair in response.raw_headers)
            head = [STATUS_LINE[error.status], *lines, b"connection: close\r\n\r\n"]
            self.transport.write(b"".join([*head, response.body]))
        self.transport.close()
