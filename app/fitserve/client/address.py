"""Which server a client talks to, and with what key."""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import httpx

from fitserve.errors import InvalidRequest, Unauthorized

DEFAULT_URL = "http://127.0.0.1:8000"


def find_url(given: str | None) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(given or os.environ.get("FITSERVE_URL") or DEFAULT_URL)
        has_more = url.userinfo or url.query or url.fragment
        if url.scheme in ("http", "https") and url.host and not has_more:
            return url
    # It is not shown, since it may hold a password.
    raise InvalidRequest(
        f"{'The URL' if given else 'FITSERVE_URL'} must be like {DEFAULT_URL} or "
        "https://HOST/PATH, with no user, password or query."
    )


def is_loopback(url: httpx.URL) -> bool:
    with suppress(ValueError):
        return ip_address(url.host).is_loopback
    return url.host == "localhost"


def find_key(given: str | None, url: httpx.URL) -> str:
    key = (os.environ.get("FITSERVE_API_KEY", "") if given is None else given).strip()
    if not key and given is None:
        key = _read_local_key(url)
    # The HTTP library would refuse it too, with the key in its message.
    if not (key and key.isascii() and key.isprintable()):
        raise Unauthorized("The key must be printable ASCII, and not empty.")
    return key


def _read_local_key(url: httpx.URL) -> str:
    if not is_loopback(url):
        raise Unauthorized(
            f"Set FITSERVE_API_KEY to a key for {url}. The key in the data folder is only ever "
            "sent to this machine."
        )
    path = Path(os.environ.get("FITSERVE_DATA_DIR") or "fitserve-data", "api-key").absolute()
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise Unauthorized(
            f"There is no key: FITSERVE_API_KEY is not set, and {path} cannot be read "
            f"({error.strerror}). Set it, or FITSERVE_DATA_DIR, or work in the folder where "
            "`fitserve serve` runs."
        ) from error
