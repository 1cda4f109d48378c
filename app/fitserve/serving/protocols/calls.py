"""What the protocols share: a request, the lane that it runs in, and its answer."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import orjson

from fitserve.errors import InvalidRequest, MalformedBody, TooLarge, quote
from fitserve.schemas.base import validate
from fitserve.schemas.keys import Caller
from fitserve.schemas.predictions import PredictOptions
from fitserve.schemas.watching import LONGEST_ID
from fitserve.scoring.answers import Answer, row_cost, row_size
from fitserve.scoring.reader import Reader, Rows
from fitserve.scoring.spelling import spell
from fitserve.serving.versions import ROUTING_KEY, Identity, Served
from fitserve.serving.watching.notebook import Keeping
from fitserve.settings import MIB, Settings

# The event loop takes what is over in a moment. A thread takes what mostly frees the GIL, which
# the JSON library does not. A helper process takes the rest. A shadow has its own, and no options.
LOOP, THREAD, HELPER, SHADOW = range(4)
MOST_LOOP_BYTES, _MOST_THREAD_BYTES = 32 * 1024, MIB
# Of plain numbers, which are quicker to parse.
MOST_LOOP_NUMBER_BYTES, _MOST_THREAD_NUMBER_BYTES = MIB // 2, 2 * MIB
_MOST_LOOP_COST, _MOST_THREAD_COST = 2e6, 1e10
_MOST_LOOP_NUMBERS, _MOST_THREAD_NUMBERS = 10_000, 100_000
# Keeping a raw value takes as long as parsing so many bytes.
_BYTES_FOR_AN_INPUT = 100

JSON = b"application/json"
DEFAULTS = PredictOptions()
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)


class TooHeavy(Exception):
    """The call must start again in the next lane."""


@dataclass(slots=True)
class Reply:
    body: bytes
    rows: int
    media_type: bytes = JSON
    headers: tuple[tuple[bytes, bytes], ...] = ()


@dataclass(slots=True)
class Call:
    protocol: Callable[["Call"], Reply]
    served: Served
    settings: Settings
    headers: dict[bytes, bytes]
    query: bytes
    body: bytes
    lane: int
    threshold: float | None = None
    """That of the alias which was asked."""
    shadows: tuple[Identity, ...] = ()
    caller: Caller | None = None
    answered: Answer | None = None
    keeping: Keeping | None = None
    _ids: Any = None

    def need(self, lane: int) -> None:
        if lane > self.lane:
            raise TooHeavy

    def need_to_parse(self, size: int, *, as_numbers: bool = False) -> None:
        """Say that so many bytes are about to be read with the GIL held."""
        if size > (MOST_LOOP_NUMBER_BYTES if as_numbers else MOST_LOOP_BYTES):
            most = _MOST_THREAD_NUMBER_BYTES if as_numbers else _MOST_THREAD_BYTES
            self.need(THREAD if size <= most else HELPER)

    def asked(self) -> dict[str, Any]:
        """Return the query's options."""
        if not self.query:
            return {}
        pairs = parse_qsl(self.query.decode("latin-1"))
        asked: dict[str, Any] = {name: value for name, value in pairs if name != ROUTING_KEY}
        if len(ids := [value for name, value in pairs if name == "ids"]) > 1:
            asked["ids"] = ids
        if "columns" in asked:
            asked["columns"] = [value for name, value in pairs if name == "columns"]
        return asked

    def read_options(self, given: dict[str, Any]) -> PredictOptions:
        # Most requests with ids have no other option, and are spared the schema.
        self._ids = given.pop("ids", None)
        return validate(PredictOptions, given) if given else DEFAULTS

    def pick_options(self, parameters: dict[str, Any]) -> PredictOptions:
        """Read those that other servers' protocols have room for. They ignore the unknown."""
        names = ("threshold", "strict", "ids", "keep_inputs")
        return self.read_options({name: parameters[name] for name in names if name in parameters})

    def content(self) -> bytes:
        """Return the body, out of any `Content-Encoding`."""
        coding = self.headers.get(b"content-encoding", b"identity").lower()
        if coding == b"identity":
            return self.body
        self.need(THREAD)
        if coding not in (b"gzip", b"deflate"):
            raise MalformedBody(
                f"The Content-Encoding {quote(coding.decode('latin-1'))} is unknown. Use gzip, "
                "deflate or none."
            )
        stream, limit = zlib.decompressobj(32 + zlib.MAX_WBITS), self.settings.max_body_bytes
        try:
            content = stream.decompress(self.body, limit + 1)
        except zlib.error as error:
            raise MalformedBody(f"The body is not valid {coding.decode()}.") from error
        if len(content) > limit:
            raise TooLarge(f"Unpacked, the body is over the limit of {limit:,} bytes. Send less.")
        if not stream.eof or stream.unused_data:
            raise MalformedBody(f"The body is not one whole {coding.decode()} stream.")
        return content

    def answer(self, rows: Rows, options: PredictOptions, *, as_json: bool = True) -> Answer:
        artifact, count = self.served.artifact, len(rows.X)
        options = DEFAULTS if self.lane == SHADOW else options
        if count > 1 or options is not DEFAULTS or artifact.cost > _MOST_LOOP_COST:
            cost, numbers = count * row_cost(artifact, options), count * row_size(artifact, options)
            if cost > _MOST_THREAD_COST or (as_json and numbers > _MOST_THREAD_NUMBERS):
                self.need(HELPER)
            if cost > _MOST_LOOP_COST or numbers > _MOST_LOOP_NUMBERS:
                self.need(THREAD)
        if self._ids is not None or options.keep_inputs:
            ids, inputs = _read_ids(self._ids, count), None
            if options.keep_inputs:
                self.need_to_parse(_BYTES_FOR_AN_INPUT * rows.X.size)
                inputs = _spell_inputs(artifact.reader, rows)
            self.keeping = ids, inputs
        self.answered = Answer(
            artifact, rows, options, self.threshold, is_kept=self.keeping is not None
        )
        return self.answered

    def parse_json(self, text: bytes, *, takes_nan: bool = False) -> Any:
        """With `takes_nan`, a bare NaN is a gap, as Python's clients mean it."""
        self.need_to_parse(len(text))
        if takes_nan and b"NaN" in text:
            text = _TEXT_OR_NAN.sub(lambda match: match[1] or b"null", text)
        return parse_json(text)


def _read_ids(ids: Any, count: int) -> list[str]:
    if ids is None:
        raise InvalidRequest("`keep_inputs` has no effect without `ids`.")
    if type(ids) is str:
        ids = ids.split(",") if count > 1 else [ids]
    if type(ids) is not list or len(ids) != count:
        raise InvalidRequest(f"`ids` must be a list with one id for each of the {count:,} rows.")
    texts: list[str] = []
    for one in ids:
        if type(one) is not int and not (type(one) is str and 0 < len(one) <= LONGEST_ID):
            raise InvalidRequest(
                f"Row {len(texts) + 1} of `ids` is {quote(one)}. An id is a whole number, or text "
                f"of 1 to {LONGEST_ID} characters."
            )
        texts.append(str(one))
    return texts


def _spell_inputs(reader: Reader, rows: Rows) -> list[str]:
    places = {name: span.start for name, span in reader.spans.items()}

    def text(row: int, place: int) -> str | None:
        return None if (value := rows.raw(row, place)) is None else spell(value)

    return [
        orjson.dumps({name: text(row, place) for name, place in places.items()}).decode()
        for row in range(len(rows.X))
    ]


def parse_json(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise MalformedBody(
            f"The body is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg}. Write a missing value as null, not NaN."
        ) from error


def dump_json(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
