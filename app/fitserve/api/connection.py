"""An HTTP connection that answers a light prediction as soon as its last byte is parsed.

ASGI's task, events, timer and two writes would cost twice what the prediction does. Any other
request, and any that fails or proves heavy, is replayed to uvicorn's own callbacks and goes the
usual way.
"""

from asyncio import Transport
from time import perf_counter

from fitserve.api.guard import BODY, HEAD, NOTHING, Guarded
from fitserve.api.tracing import REQUEST_ID, given_id
from fitserve.serving.protocols.calls import MOST_LOOP_BYTES, Call, Reply

_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"
_CLOSE = ((b"connection", b"close"),)
# Among more connections than this, a batch goes the usual way, where its bytes are counted.
_FEW_CONNECTIONS = 64


class Connection(Guarded):
    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        self._call: Call | None = None
        self._fields: list[tuple[bytes, bytes]] = []
        self._listed: object = None
        self._lines = b""
        super().connection_made(transport)

    def on_message_begin(self) -> None:
        self.url, self._fields, self.started, self.awaiting = b"", [], perf_counter(), HEAD

    def on_header(self, name: bytes, value: bytes) -> None:
        # Trailers come this way too, and nothing needs them.
        if self.awaiting == HEAD:
            self._fields.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        headers, self.awaiting = dict(self._fields), BODY
        is_simple = not (b"expect" in headers or self.flow.write_paused)
        if is_simple and self.is_free() and self.parser.get_method() == b"POST":
            self._call = self.gate.open_light_call(self.url, headers)
        if self._call is None:
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        self.loose_bytes = 0
        if call := self._call:
            size = len(call.body) + len(body)
            has_room = size <= MOST_LOOP_BYTES or len(self.connections) <= _FEW_CONNECTIONS
            if has_room and self.gate.predictor.may_hold(call, size):
                call.body += body
                return
        self._replay()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.awaiting, self.loose_bytes = NOTHING, 0
        if (call := self._call) and (reply := self.gate.try_light_call(call, self.started)):
            self._call = None
            self._write(call, reply)
            return
        self._replay()
        super().on_message_complete()

    def _write(self, call: Call, reply: Reply) -> None:
        stays_open = self.parser.should_keep_alive() and self.parser.get_http_version() == "1.1"
        stays_open = stays_open and not self.is_last
        if REQUEST_ID in call.headers and (request_id := given_id(call.headers)):
            reply.headers += ((REQUEST_ID, request_id),)
        headers = self.server_state.default_headers, call.served.headers, reply.headers, stays_open
        # They are the last answer's, but for the date once a second.
        if headers != self._listed:
            pairs = *headers[0], *headers[1], *headers[2], *(() if stays_open else _CLOSE)
            self._listed, self._lines = headers, b"".join(b"%b: %b\r\n" % pair for pair in pairs)
        self.transport.write(_REPLY % (reply.media_type, len(reply.body), self._lines, reply.body))
        if not stays_open:
            self.transport.close()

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
        self.scope["state"]["is_gone"] = self.transport.is_closing
        super().on_headers_complete()
        if self.is_last:
            self.cycle.keep_alive = False
