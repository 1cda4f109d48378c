"""An HTTP connection that answers a light prediction as soon as its last byte is parsed.

ASGI's task, events, timer and two writes would cost twice what the prediction does. Any other
request, and any that fails or proves heavy, is replayed to uvicorn's own callbacks and goes the
usual way.
"""

from asyncio import TimerHandle, Transport
from time import perf_counter
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fitserve.api.gate import Gate
from fitserve.api.problems import refuse_unparsed
from fitserve.serving.protocols.calls import Call, Reply

_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"
_CLOSE = ((b"connection", b"close"),)


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._gate = cast(Gate, self.app)
        self._call: Call | None = None
        self._fields: list[tuple[bytes, bytes]] = []
        self._started = 0.0
        self._watch: TimerHandle | None = None
        self._listed: object = None
        self._lines = b""

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watch:
            self._watch.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self.url, self._fields, self._started = b"", [], perf_counter()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        headers = dict(self._fields)
        is_simple = not (b"expect" in headers or self.flow.write_paused)
        if is_simple and self._is_free() and self.parser.get_method() == b"POST":
            self._call = self._gate.open_light_call(self.url, headers)
        if self._call is None:
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        if (call := self._call) and self._gate.predictor.may_hold(call, len(call.body) + len(body)):
            call.body += body
            return
        self._replay()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if (call := self._call) and (reply := self._gate.try_light_call(call, self._started)):
            self._call = None
            self._write(call, reply)
            return
        self._replay()
        super().on_message_complete()

    def shutdown(self) -> None:
        # A request that has begun is one that uvicorn must wait for.
        self._replay()
        super().shutdown()

    def send_400_response(self, msg: str) -> None:
        self.transport.write(refuse_unparsed(getattr(self, "url", b"")))
        self.transport.close()

    def _write(self, call: Call, reply: Reply) -> None:
        stays_open = self.parser.should_keep_alive() and self.parser.get_http_version() == "1.1"
        headers = self.server_state.default_headers, call.served.headers, reply.headers, stays_open
        # They are the last answer's, but for the date once a second.
        if headers != self._listed:
            pairs = *headers[0], *headers[1], *headers[2], *(() if stays_open else _CLOSE)
            self._listed, self._lines = headers, b"".join(b"%b: %b\r\n" % pair for pair in pairs)
        self.transport.write(_REPLY % (reply.media_type, len(reply.body), self._lines, reply.body))
        if not stays_open:
            self.transport.close()
        elif self._watch is None:
            self._watch = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _close_if_idle(self) -> None:
        left = self._started + self.timeout_keep_alive - perf_counter()
        self._watch = self.loop.call_later(left, self._close_if_idle) if left > 0 else None
        if left <= 0 and self._is_free() and self.timeout_keep_alive_task is None:
            self.transport.close()

    def _is_free(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _replay(self) -> None:
        if call := self._call:
            self._call = None
            self._hand_over()
            if call.body:
                super().on_body(call.body)

    def _hand_over(self) -> None:
        url = self.url
        super().on_message_begin()
        self.url = url
        for name, value in self._fields:
            super().on_header(name, value)
        super().on_headers_complete()
