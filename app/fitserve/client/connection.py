"""Requests to the server: what is tried again, and how a refusal becomes an error."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from itertools import count
from math import inf
from numbers import Real
from random import uniform
from time import sleep
from typing import Any, Self

import httpx
import orjson

from fitserve.client.address import find_key, find_url, is_loopback
from fitserve.client.failures import Unreachable
from fitserve.errors import (
    ERRORS,
    FitserveError,
    InvalidRequest,
    Overloaded,
    RateLimited,
    TooLarge,
    quote,
)
from fitserve.schemas.base import NAME_PATTERN, Page, Problem, Schema

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_PASSING = (408, 429, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.25, 8, 60


class Connection:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout_seconds: float = 600,
        retries: int = 4,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """The defaults are FITSERVE_URL, and FITSERVE_API_KEY or else the local data folder's key.

        `timeout_seconds` is the longest silence of the server, and `retries` is how often a
        request that is safe to repeat is repeated. `verify` is that of httpx.
        """
        address = find_url(url)
        self.url, self._retries = str(address).rstrip("/"), retries
        self._timeout_seconds = timeout_seconds
        # Loading the certificates takes longer than most commands do.
        verify = address.scheme == "https" and verify
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {find_key(api_key, address)}"},
            timeout=httpx.Timeout(timeout_seconds, connect=min(10, timeout_seconds)),
            # A proxy would see the key, and its loopback is not ours.
            trust_env=not is_loopback(address),
            # Without `trust_env`, httpx would also ignore SSL_CERT_FILE.
            verify=httpx.create_ssl_context(verify),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        content: Any = None,
        headers: Mapping[str, str] | None = None,
        is_repeatable: bool = False,
        retries: int | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """Unless it is a GET or `is_repeatable`, it is repeated only if it surely did nothing."""
        if body is not None:
            content, headers = (
                dump_json(body),
                {"Content-Type": "application/json", **(headers or {})},
            )
        params = {
            name: value.isoformat() if isinstance(value, date) else value
            for name, value in (query or {}).items()
            if value is not None
        }
        try:
            request = self._http.build_request(
                method, path, params=params, content=content, headers=headers
            )
        except httpx.InvalidURL as error:
            raise InvalidRequest("The options are too long for a URL. Name fewer.") from error
        is_repeatable |= method == "GET"
        retries = self._retries if retries is None else retries
        attempts = count()
        while True:
            attempt = next(attempts)
            pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * uniform(0.75, 1.25)
            try:
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
            except httpx.RequestError as error:
                is_unsent = isinstance(error, _NEVER_SENT)
                # A server that is slow with a request would only be slower with two.
                may_repeat = is_repeatable and not isinstance(error, httpx.TimeoutException)
                if attempt >= retries or not (is_unsent or may_repeat):
                    is_in_doubt = not (is_unsent or is_repeatable)
                    raise self._unreachable(error, is_in_doubt=is_in_doubt) from error
            else:
                failure = self._refusal(response)
                is_unapplied = isinstance(failure, RateLimited | Overloaded)
                may_repeat = is_repeatable and response.status_code in _PASSING
                asked = _retry_after(response)
                if (
                    attempt >= retries
                    or asked > _LONGEST_RETRY_AFTER
                    or not (is_unapplied or may_repeat)
                ):
                    raise failure
                pause = max(pause, asked)
            sleep(pause)

    def _call(
        self,
        schema: type[Schema],
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Schema:
        return schema.model_validate(self._read(self._send(method, path, body, **options)))

    def _list(self, schema: type[Schema], path: str, **query: Any) -> Iterator[Schema]:
        while True:
            page = self._call(Page[Any], "GET", path, query=query)
            yield from map(schema.model_validate, page.items)
            if page.next is None:
                return
            query["cursor"] = page.next

    def _read(self, response: httpx.Response) -> Any:
        try:
            return orjson.loads(response.content)
        except orjson.JSONDecodeError as error:
            raise self._foreign(response) from error

    def _refusal(self, response: httpx.Response) -> FitserveError:
        try:
            problem = Problem.model_validate_json(response.content)
        except ValueError:
            if response.status_code == TooLarge.status:
                return TooLarge(f"A proxy before {self.url} refuses a body of this size.")
            return self._foreign(response)
        failure = ERRORS.get(problem.code, FitserveError)(problem.detail)
        if isinstance(failure, RateLimited):
            failure.retry_seconds = round(_retry_after(response))
        return failure

    def _foreign(self, response: httpx.Response) -> Unreachable:
        return Unreachable(
            f"What answers at {self.url} is not fitserve, or is a proxy that cannot reach it: "
            f"HTTP {response.status_code} {response.reason_phrase}."
        )

    def _unreachable(self, error: httpx.RequestError, *, is_in_doubt: bool = False) -> Unreachable:
        cause = re.sub(r"^\[Errno -?\d+\] ", "", str(error)).rstrip(".") or type(error).__name__
        if isinstance(error, _NEVER_SENT):
            return Unreachable(
                f"Cannot reach {self.url}: {cause}. Start `fitserve serve`, or set FITSERVE_URL."
            )
        doubt = " The request may have been carried out: check before you repeat it."
        return Unreachable(f"No whole answer came from {self.url}: {cause}.{doubt * is_in_doubt}")


def to_path(template: str, *names: object) -> str:
    """Fill in a route. A name such as `..` or an empty one would lead to another."""
    for name in names:
        if not re.fullmatch(NAME_PATTERN, str(name)):
            raise InvalidRequest(
                f"{quote(name)} is not a name, which has up to 64 letters, digits, '-' and '_'."
            )
    return template.format(*names)


def dump_json(document: object) -> bytes:
    """NumPy's and pandas's values, and the schemas, are written as the plain ones."""

    def plain(value: Any) -> object:
        for method in ("tolist", "to_list", "isoformat", "model_dump"):
            if hasattr(value, method):
                return getattr(value, method)()
        raise TypeError

    _refuse_non_finite(document)
    try:
        return orjson.dumps(document, plain, orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise InvalidRequest(f"A value cannot be sent as JSON. {error}.") from error


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "0")
    with suppress(ValueError, TypeError):
        if text.isdecimal():
            return int(text)
        return (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
    return 0


def _refuse_non_finite(fields: object) -> None:
    """JSON would carry such an option as null, and so as if it had not been given."""
    for name, value in fields.items() if isinstance(fields, Mapping) else ():
        if isinstance(value, Real) and (value != value or abs(value) == inf):
            raise InvalidRequest(f"`{name}` must be a finite number, not {value}.")
        _refuse_non_finite(value)
