"""What all schemas share."""

import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
)

from fitserve.errors import InvalidRequest, quote, suggest

NAME_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Label = StrictBool | StrictInt | StrictFloat | StrictStr
Task = Literal["classification", "regression"]
Probability = Annotated[float, Field(ge=0, le=1)]

# The bounds on what a request may name: columns and their names, or levels and their spellings.
MOST_NAMES, LONGEST_TEXT = 100_000, 10_000
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Texts = Annotated[list[Text], Field(max_length=MOST_NAMES)]
Whole = Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)]
Finite = Annotated[StrictFloat, Field(ge=-sys.float_info.max, le=sys.float_info.max)]
GivenLabel = StrictBool | Whole | Finite | Annotated[StrictStr, Field(max_length=LONGEST_TEXT)]
Classes = Annotated[list[GivenLabel], Field(min_length=2, max_length=MOST_NAMES)]

Item = TypeVar("Item")
ByColumn = Annotated[dict[Text, Item], Field(max_length=MOST_NAMES)]
AS_THE_BODY = Field(json_schema_extra={"x-limit": "FITSERVE_MAX_BODY_BYTES"})
"""Marks what grows with the rows, and so has the limit on bodies for its bound."""
# An error for each row would take hundreds of times the body's memory.
ByRow = Annotated[list[Item], Field(fail_fast=True), AS_THE_BODY]


class Request(BaseModel):
    """Something that a caller sends. Unknown fields are refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Answer(BaseModel):
    """Something that fitserve sends."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


Schema = TypeVar("Schema", bound=BaseModel)


class Page(Answer, Generic[Item]):
    items: list[Item]
    next: str | None
    """Pass this as `cursor` to get the next page; null on the last."""


class Problem(Answer):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """A stable name for the kind of error."""
    detail: str
    """The cause, and what to do about it."""


def validate(schema: type[Schema], fields: object, *, within: str = "") -> Schema:
    """Build a schema from a caller's fields, or refuse them in plain words."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        faults = error.errors(include_url=False)
        raise InvalidRequest(describe(faults, within, list(schema.model_fields))) from error


def describe(
    faults: Sequence[Mapping[str, Any]], within: str = "", fields: Sequence[str] = ()
) -> str:
    """Turn Pydantic's errors into one sentence for each field at fault."""
    sentences: dict[str, str] = {}
    for fault in faults[:10]:
        # Pydantic puts the members of a union in the path, beside the names of fields.
        path = [str(part)[:100] for part in fault["loc"] if not _names_a_type(part)]
        place = ".".join(filter(None, [within, *path]))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            advice = suggest(path[0], fields) if fields and len(path) == 1 else ""
            sentence = f"`{place}` is unknown. {advice}".strip()
        elif fault["type"] == "missing":
            sentence = f"`{place}` is required."
        elif fault["type"] == "value_error":
            sentence = f"`{place}`: {message}" if path else message
        elif fault["type"] == "model_type":
            sentence = f"`{place or 'body'}` must be a JSON object."
        elif fault.get("ctx", {}).get("pattern") == NAME_PATTERN:
            sentence = f"`{place}` takes up to 64 letters, digits, '-' and '_'."
        else:
            sentence = f"`{place}` is {quote(fault['input'])}: {message}."
        # Of a union's members, one that objects to the size has the right type.
        if place not in sentences or fault["type"].endswith("too_long"):
            sentences[place] = sentence
    return " ".join(sentences.values())


def _names_a_type(part: object) -> bool:
    return isinstance(part, str) and (
        part in {"bool", "int", "float", "str", "[key]"}
        or part.startswith(("constrained-", "literal[", "list[", "dict["))
    )
