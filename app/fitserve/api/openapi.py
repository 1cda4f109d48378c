"""Describes to OpenAPI what FastAPI cannot see: bodies that we read, the key, and problems."""

import re
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fitserve.api.access import SCOPE_OF
from fitserve.api.parameters import shown
from fitserve.api.problems import media_type_for
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.training import JobProblem

_REF = "#/components/schemas/{model}"
_mentioned: list[type[BaseModel]] = [JobProblem, *(one.params for one in CHOICES.values())]

FILE = {"type": "string", "format": "binary"}


def reference(schema: type[BaseModel]) -> dict[str, str]:
    _mentioned.append(schema)
    return {"$ref": _REF.format(model=schema.__name__)}


def takes(
    schema: type[BaseModel] | None,
    example: object,
    others: dict[str, Any] | None = None,
    *,
    is_required: bool = True,
) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a JSON body, and for bodies of other media types."""
    content = (
        {"application/json": {"schema": reference(schema), "examples": shown(example)}}
        if schema
        else {}
    )
    return {"requestBody": {"required": is_required, "content": content | (others or {})}}


def gives(media_type: str, kind: str = "string") -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for an answer that is not JSON."""
    return {200: {"content": {media_type: {"schema": {"type": kind}}}}}


def complete_schema(app: FastAPI, public_paths: re.Pattern[str]) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        document = generate()
        inputs = [(schema, "validation") for schema in dict.fromkeys(_mentioned)]
        schemas = document["components"]["schemas"]
        for name, schema in models_json_schema(inputs, ref_template=_REF)[1]["$defs"].items():  # type: ignore[arg-type]
            schemas.setdefault(name, schema)
        # The request leaves `params` open until its algorithm is known.
        params = schemas["TrainRequest"]["properties"]["params"]
        del params["additionalProperties"]
        params["anyOf"] = [reference(one.params) for one in CHOICES.values()]
        for name in ("HTTPValidationError", "ValidationError"):
            schemas.pop(name, None)
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            failure = {"content": {media_type_for(path): {"schema": reference(JobProblem)}}}
            for operation in operations.values():
                scope = SCOPE_OF.get(operation["operationId"], "admin")
                operation["security"] = [] if public_paths.fullmatch(path) else [{"key": [scope]}]
                operation["responses"].pop("422", None)
                operation["responses"]["4XX"] = failure | {
                    "description": "The request is at fault."
                }
                operation["responses"]["5XX"] = failure | {
                    "description": "The service is at fault."
                }
        return document

    app.openapi = openapi  # type: ignore[method-assign]
