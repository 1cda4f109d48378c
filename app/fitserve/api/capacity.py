"""What one API process takes on at once. Past that it refuses, and does not grow."""

import re
from dataclasses import dataclass

from starlette.types import Message, Receive

from fitserve.errors import Overloaded, TooLarge
from fitserve.serving.protocols.calls import MOST_LOOP_BYTES
from fitserve.settings import Settings

_UPLOADS = re.compile(r"/datasets|/models/[^/]+/import")
_FORMS = re.compile(r"/models(/[^/]+/retrain)?")
# Uploads wait on disk, in up to so many times the limit on one.
_UPLOADS_AT_ONCE = 4


@dataclass
class Budget:
    """Only the event loop may use it. What comes alone always fits."""

    most: int
    what: str
    used: int = 0

    def take(self, amount: int, own: int = 0) -> None:
        """`own` is what the same request has taken already."""
        if self.used > own and self.used + amount > self.most:
            raise Overloaded(
                f"The service has as many {self.what} as it can take. Try again shortly."
            )
        self.used += amount


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Apart, so that callers who wait for jobs cannot keep predictions out.
        self.predictions = Budget(settings.max_requests, "predictions under way")
        self.others = Budget(settings.max_requests, "requests under way")
        self.memory = Budget(settings.max_bytes_in_flight, "large bodies and answers under way")
        self.disk = Budget(_UPLOADS_AT_ONCE * settings.max_upload_bytes, "uploads under way")


class Admission:
    """One request's part of the capacity, which `release` gives back."""

    def __init__(self, capacity: Capacity, path: str, headers: dict[bytes, bytes]) -> None:
        self._capacity, self._headers = capacity, headers
        is_form = headers.get(b"content-type", b"").lower().startswith(b"multipart/")
        is_upload = _UPLOADS.fullmatch(path) or (is_form and _FORMS.fullmatch(path))
        self._setting = "max_upload_bytes" if is_upload else "max_body_bytes"
        self._bytes = capacity.disk if is_upload else capacity.memory
        self._requests: Budget | None = None
        self._taken = 0

    def enter(self, receive: Receive, *, is_prediction: bool) -> Receive:
        """Refuse at once if the body's length is declared, or else as it comes."""
        requests = self._capacity.predictions if is_prediction else self._capacity.others
        requests.take(1)
        self._requests = requests
        if b"content-length" in self._headers:
            self._grow(int(self._headers[b"content-length"]))
            return receive
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            self._grow(received := received + len(message.get("body", b"")))
            return message

        return counted

    def release(self) -> None:
        self._bytes.used -= self._taken
        if self._requests:
            self._requests.used -= 1

    def _grow(self, size: int) -> None:
        if size > (limit := getattr(self._capacity.settings, self._setting)):
            raise TooLarge(
                f"The body is over the limit of {limit:,} bytes. Send less, or raise "
                f"FITSERVE_{self._setting.upper()}."
            )
        # Small requests go on while large ones are refused.
        if size > MOST_LOOP_BYTES:
            self._bytes.take(size - self._taken, self._taken)
            self._taken = size
