"""An HTTP connection that answers a light prediction as soon as its last byte is parsed.

ASGI's task, events and two writes would cost twice what the prediction does. Any other request,
and any that fails or proves heavy, is replayed to uvicorn's own callbacks and goes the usual way.
"""

from functools import cached_property
from time import perf_counter
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fitserve.api.gate import Gate
from fitserve.serving.protocols.calls import Call

_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"


class Connection(HttpToolsProtocol):
    _call: Call | None = None
    _started = 0.0

    @cached_property
    def _gate(self) -> Gate:
        return cast(Gate, self.app)

    def on_headers_complete(self) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        is_simple = not (self.expect_100_continue or self.flow.write_paused)
        if is_idle and is_simple and self.parser.get_method() == b"POST":
            self._started = perf_counter()
            self._call = self._gate.open_light_call(self.url, dict(self.headers))
        if self._call is None:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._call and len(self._call.body) + len(body) <= self._gate.most_light_bytes:
            self._call.body += body
            return
        self._replay()
        super().on_body(body)

    def on_message_complete(self) -> None:
        call = self._call
        if not (call and (reply := self._gate.predictor.try_now(call, self._started))):
            self._replay()
            super().on_message_complete()
            return
        self._call = None
        headers = call.served.headers + reply.headers
        stays_open = self.parser.should_keep_alive() and self.parser.get_http_version() == "1.1"
        if not stays_open:
            headers += ((b"connection", b"close"),)
        lines = [
            b"%b: %b\r\n" % header for header in (*self.server_state.default_headers, *headers)
        ]
        self.transport.write(
            _REPLY % (reply.media_type, len(reply.body), b"".join(lines), reply.body)
        )
        if not stays_open:
            self.transport.close()
        self.on_response_complete()

    def shutdown(self) -> None:
        # A request that has begun is one that uvicorn must wait for.
        self._replay()
        super().shutdown()

    def _replay(self) -> None:
        if call := self._call:
            self._call = None
            super().on_headers_complete()
            if call.body:
                super().on_body(call.body)
