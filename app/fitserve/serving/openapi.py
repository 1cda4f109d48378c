"""An OpenAPI document for one version's prediction route, with its real features and classes."""

from collections.abc import Sequence
from typing import Any

from fitserve.schemas.base import Problem
from fitserve.schemas.datasets import ColumnType
from fitserve.schemas.predictions import Candidate, Prediction, PredictOptions, RowExplanation
from fitserve.scoring.artifact import Artifact, Label
from fitserve.scoring.columns import Category, Column, Date, Word
from fitserve.serving.ranges import show_range
from fitserve.serving.subject import Subject

Schema = dict[str, Any]

_MOST_LEVELS, _MOST_CLASSES = 200, 1000
_LABEL_TYPES = (str, "string"), (int, "integer"), (bool, "boolean")
_NUMBER: Schema = {"type": "number"}
_TEXT: Schema = {"type": "string"}


def describe_version(subject: Subject) -> Schema:
    served, artifact = subject.served, subject.served.artifact
    reference = f"{served.model}@{served.version}"
    types = {feature.name: feature.type for feature in subject.details.features}
    schemas = {
        "Row": _row(artifact, types),
        "PredictRequest": _request(artifact),
        "Prediction": _prediction(artifact, served.model, served.version),
        "Explanation": _explanation(artifact),
        "Problem": Problem.model_json_schema(),
    }
    if artifact.classes:
        schemas["Label"] = _label(artifact.classes)
        schemas["Candidate"] = Candidate.model_json_schema()
        schemas["Candidate"]["properties"]["class"] = _named("Label")
    body = {"schema": _named("PredictRequest"), "example": {"rows": [artifact.example]}}
    problem = {"content": {"application/problem+json": {"schema": _named("Problem")}}}
    operation = {
        "operationId": "predict",
        "summary": "Predict from raw rows",
        "tags": ["prediction"],
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {
            "200": {
                "description": "An answer for each row, in their order.",
                "content": {"application/json": {"schema": _named("Prediction")}},
            },
            "4XX": {"description": "The request is at fault."} | problem,
            "5XX": {"description": "The service is at fault."} | problem,
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": served.model, "version": str(served.version)},
        "paths": {f"/predict/{reference}": {"post": operation}},
        "security": [{"key": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _row(artifact: Artifact, types: dict[str, ColumnType]) -> Schema:
    fields = {column.name: _value(column) for column in artifact.features}
    for role, column in (("offset", artifact.offset), ("exposure", artifact.exposure)):
        if column:
            words = f"The {role}. {_value(column)['description']}"
            fields[column.name] = {"type": ["number"], "description": words}
            if role == "exposure":
                fields[column.name]["minimum"] = 0
    for name, field in fields.items():
        field |= {"examples": [artifact.example.get(name)], "x-type": types.get(name, "number")}
    return _record(fields, [*fields]) | {"description": "Raw values. Null is a missing value."}


def _value(column: Column) -> Schema:
    text = ["string", "null"]
    if isinstance(column, Word):
        return {"type": text, "description": "Free text."}
    if isinstance(column, Category):
        words = f"One of the {len(column.levels):,} levels of training. Any other earns a warning."
        listed = {"enum": [*column.levels, None]} if len(column.levels) <= _MOST_LEVELS else {}
        return {"type": text, **listed, "description": words}
    seen = f"In training: {show_range(column)}."
    if isinstance(column, Date):
        return {"type": text, "description": f"A date, or a date and time, in ISO 8601. {seen}"}
    return {"type": ["number", "null"], "description": seen}


def _request(artifact: Artifact) -> Schema:
    applies = {
        "threshold": len(artifact.classes or ()) == 2,
        "top_k": bool(artifact.classes),
        "interval": _has_intervals(artifact),
        # It is for rows that are lists.
        "columns": False,
    }
    options = PredictOptions.model_json_schema()["properties"]
    fields = {name: option for name, option in options.items() if applies.get(name, True)}
    rows = _list(_named("Row")) | {"minItems": 1}
    return _record({"rows": rows} | fields, ["rows"]) | {"additionalProperties": False}


def _prediction(artifact: Artifact, model: str, version: int) -> Schema:
    def by_target(schema: Schema) -> Schema:
        return _list(schema, len(artifact.targets)) if len(artifact.targets) > 1 else schema

    classes, label = artifact.classes, _named("Label")
    always = {
        "model": _TEXT | {"examples": [model]},
        "version": {"type": "integer", "examples": [version]},
        "predictions": _list(label if classes else by_target(_NUMBER)),
        "warnings": _list(_TEXT),
    }
    if len(artifact.targets) > 1:
        names = [target.column.name for target in artifact.targets]
        always["targets"] = by_target(_TEXT) | {"examples": [names]}
    asked = {"explanations": _list(by_target(_named("Explanation")))}
    if classes:
        asked["classes"] = _list(label, len(classes))
        asked["probabilities"] = _list(_list(_NUMBER, len(classes)))
        asked["top"] = _list(_list(_named("Candidate")))
        if len(classes) == 2:
            asked |= {"threshold": _NUMBER, "positive_class": label}
    if _has_intervals(artifact):
        ends = by_target(_list(_NUMBER, 2))
        asked |= {"sets": _list(_list(label))} if classes else {"intervals": _list(ends)}
    fields = always | asked
    for name, field in fields.items():
        if words := Prediction.model_fields[name].description:
            fields[name] = field | {"description": words}
    return _record(fields, [*always])


def _explanation(artifact: Artifact) -> Schema:
    schema: Schema = RowExplanation.model_json_schema() | {"title": "Explanation"}
    schema["properties"]["class"] = _named("Label") if artifact.classes else {"type": "null"}
    return schema


def _label(classes: Sequence[Label]) -> Schema:
    kind = next(
        (name for own, name in _LABEL_TYPES if all(type(one) is own for one in classes)), "number"
    )
    # Generators refuse an enum of anything else.
    if kind in ("string", "integer") and len(classes) <= _MOST_CLASSES:
        return {"type": kind, "enum": classes}
    return {"type": kind, "examples": classes[:10]}


def _has_intervals(artifact: Artifact) -> bool:
    return all(target.conformal for target in artifact.targets)


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _record(fields: dict[str, Schema], required: list[str]) -> Schema:
    return {"type": "object", "properties": fields, "required": required}


def _list(items: Schema, length: int | None = None) -> Schema:
    bounds = {"minItems": length, "maxItems": length} if length else {}
    return {"type": "array", "items": items, **bounds}
