"""Scores a frame of any size as one call: by one version, and with the frame's own row numbers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BytesIO
from time import monotonic
from typing import Any

import httpx
import polars as pl

from fitserve.client.failures import read_warnings
from fitserve.errors import FitserveError, InvalidRequest, InvalidRows, TooLarge

Ask = Callable[[str, Mapping[str, Any], bytes], httpx.Response]
"""Sends Arrow to a reference, with these options added."""

# A request and its answer each stay near this size, and a request near this time.
_BYTES_AT_ONCE, _SECONDS_AT_ONCE = 8 * 2**20, 10
# Until an answer has shown how wide and how costly its rows are.
_FIRST_ROWS = 8192
_MOST_CODES = 1000
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ROW = re.compile(rf"{_QUOTED}|\bRow (\d+)")
_SURPRISE = re.compile(rf"Row (\d+)(?: \(and ([\d,]+) more\))?(, column (?:{_QUOTED}))(: .*)")


class Chunks:
    def __init__(self, ask: Ask, model: str) -> None:
        self._ask, self._model = ask, model
        self._first: tuple[str, str | None] | None = None
        self._has_moved = False
        self.warnings = Warnings()

    def score(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Return the answer, and the version that gave it."""
        if frame.height > _FIRST_ROWS:
            frame = pl.DataFrame(list(map(_as_codes, frame)))
        # Text is estimated without its views, which take 16 bytes a value.
        width = frame.estimated_size() / max(1, frame.height) + 16 * frame.dtypes.count(pl.String())
        most = max(1, int(_BYTES_AT_ONCE / max(1, width)))
        start, size = 0, min(most, _FIRST_ROWS)
        parts: list[pl.DataFrame] = []
        while start < frame.height or not parts:
            part, began = frame.slice(start, size), monotonic()
            try:
                response = self._send(part.write_ipc_stream(None).getvalue())
            except TooLarge:
                if part.height <= 1:
                    raise
                size = most = max(1, part.height // 4)
                continue
            except (InvalidRows, InvalidRequest) as error:
                error.args = (shift_rows(str(error), start),)
                raise
            parts.append(pl.read_ipc_stream(BytesIO(response.content)))
            self.warnings.add(read_warnings(response), start)
            start += part.height
            room = _BYTES_AT_ONCE / len(response.content), _SECONDS_AT_ONCE / (monotonic() - began)
            size = max(1, min(most, int(part.height * min(room))))
        assert self._first
        return pl.concat(parts), self._first[0]

    def _send(self, body: bytes) -> httpx.Response:
        """Shadows follow only a model's bare name, so it is used while it leads to one answerer."""
        if self._first is None:
            response = self._ask(self._model, {}, body)
            self._first = _answerer(response)
            return response
        if not self._has_moved:
            try:
                if _answerer(response := self._ask(self._model, {}, body)) == self._first:
                    return response
            except FitserveError as error:
                # Another version may refuse what the first would take.
                if error.status not in (404, 422):
                    raise
            self._has_moved = True
        version, threshold = self._first
        return self._ask(version, {"threshold": threshold}, body)


class Warnings:
    """The warnings of several chunks, as one request for all their rows would have given them."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[int, int, str]] = {}
        self._others: dict[str, None] = {}

    def add(self, messages: Iterable[str], start: int) -> None:
        for message in messages:
            if match := _SURPRISE.fullmatch(message):
                row, more, column, rest = match.groups("0")
                first, count, rest = self._columns.get(column, (int(row) + start, 0, rest))
                self._columns[column] = first, count + 1 + int(more.replace(",", "")), rest
            else:
                self._others[shift_rows(message, start)] = None

    def __iter__(self) -> Iterator[str]:
        for column, (row, count, rest) in self._columns.items():
            yield f"Row {row}{f' (and {count - 1:,} more)' * (count > 1)}{column}{rest}"
        yield from self._others


def shift_rows(message: str, start: int) -> str:
    """Count the rows that a message names from `start`, leaving quoted values alone."""
    return _ROW.sub(lambda one: f"Row {int(one[1]) + start}" if one[1] else one[0], message)


def _as_codes(column: pl.Series) -> pl.Series:
    """Text that repeats is a fraction of the size in a dictionary, and far quicker to read."""
    if column.dtype != pl.String or column.head(2 * _MOST_CODES).n_unique() > _MOST_CODES:
        return column
    levels = column.unique().drop_nulls()
    return column.cast(pl.Enum(levels)) if 0 < len(levels) <= _MOST_CODES else column


def _answerer(response: httpx.Response) -> tuple[str, str | None]:
    return response.headers["fitserve-model"], response.headers.get("fitserve-threshold")
