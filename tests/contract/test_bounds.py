"""Every parameter and field of a request has bounds."""

import re

import pytest

from fitserve.schemas.base import LONGEST_TEXT, MOST_NAMES, validate
from fitserve.schemas.training import TrainRequest
from tests.support.data import customers
from tests.support.server import refusal


def unbounded(schema, place, known):
    """Yield the places in a JSON schema that would take a value of any size."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from unbounded(known[name], name, known)
        return
    if schema.keys() & {"x-limit", "enum", "const"}:
        return
    kind, parts = schema.get("type"), [(place, one) for one in schema.get("anyOf", [])]
    if parts or kind in ("boolean", "null"):
        is_bounded = True
    elif kind in ("integer", "number"):
        ends = [{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}]
        is_bounded = all(end & schema.keys() for end in ends)
    elif kind == "string":
        is_counted = re.fullmatch(r"\^\[[^]]+\]\{\d+,\d+\}\$", schema.get("pattern", ""))
        is_bounded = (
            is_counted or "maxLength" in schema or schema.get("format") in ("date-time", "binary")
        )
    elif kind == "array":
        is_bounded, parts = "maxItems" in schema, [(f"{place}[]", schema.get("items", {}))]
    elif kind == "object":
        parts = [(f"{place}.{name}", one) for name, one in schema.get("properties", {}).items()]
        values = schema.get("additionalProperties", not parts)
        is_bounded = values is False or "maxProperties" in schema
        if values is not False:
            parts += [(f"{place} key", {"type": "string"} | schema.get("propertyNames", {}))]
            parts += [(f"{place} value", {} if values is True else values)]
    else:
        is_bounded = False
    if not is_bounded:
        yield place
    for name, part in parts:
        # The keys of a split are versions' numbers, which JSON Schema can only call text.
        if name != "TrafficRequest.split key":
            yield from unbounded(part, name, known)


def test_every_parameter_and_field_has_bounds(server):
    document = server.get("/openapi.json")
    inputs = []
    for operation in (one for path in document["paths"].values() for one in path.values()):
        name = operation["operationId"]
        inputs += [(f"{name} {p['name']}", p["schema"]) for p in operation.get("parameters", [])]
        bodies = operation.get("requestBody", {}).get("content", {})
        inputs += [(name, body["schema"]) for kind, body in bodies.items() if kind != "text/csv"]
    known = document["components"]["schemas"]

    assert len(inputs) > 100
    assert {one for name, schema in inputs for one in unbounded(schema, name, known)} == set()
    known["ForestParams"]["properties"]["trees"].pop("maximum")
    assert list(unbounded(known["TrainRequest"], "", known)) == ["ForestParams.trees"]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "number", "minimum": 0},
        {"type": "string", "pattern": "^[a-z]+$"},
        {"type": "array", "items": {"type": "boolean"}},
        {"type": "array", "maxItems": 3, "items": {"type": "string"}},
        {"type": "object", "maxProperties": 3, "additionalProperties": {"type": "boolean"}},
        {"anyOf": [{"type": "null"}, {"type": "integer"}]},
    ],
)
def test_the_walk_notices_what_has_no_bound(schema):
    assert len(list(unbounded(schema, "", {}))) == 1


def test_the_bounds_leave_room_for_a_wide_table_with_long_names():
    names = [f"{place:01000}" for place in range(10_000)]
    fields = {"features": names, "classes": names, "types": dict.fromkeys(names, "number")}

    assert validate(TrainRequest, fields | {"name": "a", "target": "y"}).features == names


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("target", "y" * (LONGEST_TEXT + 1)),
        ("exclude", ["x"] * (MOST_NAMES + 1)),
        ("types", {"x" * (LONGEST_TEXT + 1): "number"}),
        ("classes", ["a", "b" * (LONGEST_TEXT + 1)]),
        ("tags", ["a"] * 101),
    ],
    ids=lambda one: one if len(one) < 10 and isinstance(one, str) else "",
)
def test_a_field_past_its_bound_is_refused_in_a_few_words(server, field, value):
    detail = refusal(server.http.post("/models", json={"name": "a", "target": "y", field: value}))

    assert f"`{field}" in detail
    assert "at most" in detail
    assert len(detail) < 1000


@pytest.mark.parametrize("more", [{}, {"exposure": "years"}])
def test_deviance_on_a_negative_target_is_refused_before_any_job(server, name, more):
    table = customers().with_columns(cost=customers()["cost"] - 100)
    fields = {"target": "cost", "algorithm": "auto", "params": {"metric": "deviance"}}

    assert "never negative" in refusal(server.submit(table, name=name, wait=0, **fields, **more))
    assert server.get("/jobs", model=name)["items"] == []
