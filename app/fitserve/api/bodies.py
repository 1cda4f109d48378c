"""Reads request bodies: JSON under any content type, forms, and uploaded tables."""

import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import orjson
from anyio import open_file
from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from fitserve.errors import InvalidRequest, quote
from fitserve.schemas.base import Schema, validate
from fitserve.schemas.datasets import as_filename
from fitserve.schemas.training import RowSource
from fitserve.serving.protocols.calls import parse_json
from fitserve.settings import MIB, Settings

_LISTS = ("target", "features", "exclude", "classes", "where", "tags")
_OBJECTS = ("params", "types", "reference_levels", "validation", "costs", "where", "tags")


def json_body(
    schema: type[Schema], *, is_required: bool = True
) -> Callable[[Request], Awaitable[Schema]]:
    """Return a dependency that reads the body as JSON, even under curl's default content type."""

    async def read(request: Request) -> Schema:
        body = await request.body() or (b"" if is_required else b"{}")
        return await run_in_threadpool(lambda: validate(schema, parse_json(body)))

    return read


def check_one_source(source: RowSource, *, has_file: bool = False) -> None:
    if has_file + (source.dataset is not None) + (source.rows is not None) != 1:
        raise InvalidRequest(
            "Give the rows in exactly one way: `dataset`, `rows`, or in a form `file`."
        )
    if source.rows == []:
        raise InvalidRequest("`rows` is empty.")


@asynccontextmanager
async def scratch_file(settings: Settings) -> AsyncIterator[Path]:
    """Deleting a large file takes long enough to hold up the event loop."""
    with ExitStack() as stack:
        try:
            yield stack.enter_context(settings.scratch_file())
        finally:
            await run_in_threadpool(stack.close)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def save_body(request: Request, path: Path) -> None:
    async with await open_file(path, "wb") as file:
        # Each write is a hop to a thread, so chunks are gathered first.
        pending = bytearray()
        async for chunk in request.stream():
            pending += chunk
            if len(pending) >= 2 * MIB:
                await file.write(pending)
                pending.clear()
        await file.write(pending)


async def save_form(request: Request, path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Write the form's `file`, if it has one, to a path. Return its other fields, and the name."""
    named = {}
    async with request.form(max_files=2, max_fields=20_000) as form:
        # Each `getlist` would be a pass over all the fields.
        parts: dict[str, list[UploadFile | str]] = {}
        for name, part in form.multi_items():
            parts.setdefault(name, []).append(part)
        for file in parts.pop("file", []):
            if not isinstance(file, UploadFile) or path.exists():
                raise InvalidRequest(
                    "`file` must be one uploaded file. With curl: `-F file=@table.csv`."
                )
            with path.open("wb") as copy:
                await run_in_threadpool(shutil.copyfileobj, file.file, copy, MIB)
            if filename := as_filename(file.filename or ""):
                named["filename"] = filename
        return {name: _field(name, own) for name, own in parts.items()}, named


def _field(name: str, parts: list[UploadFile | str]) -> Any:
    """Return a field's value: lists are repeated or JSON, and objects are JSON."""
    values: list[Any] = []
    for part in parts:
        if not isinstance(part, str):
            raise InvalidRequest(
                f"The table must be in the form's field `file`, not {quote(name)}."
            )
        try:
            value = orjson.loads(part) if name in (*_LISTS, *_OBJECTS) else part
        except orjson.JSONDecodeError as error:
            if name not in _LISTS or name == "where":
                raise InvalidRequest(f"`{name}` must be JSON text, but: {error.msg}.") from error
            value = part
        if isinstance(value, list):
            values += value
        else:
            values.append(value if isinstance(value, dict) and name in _OBJECTS else part)
    is_one = name not in _LISTS or name == "target" or (name == "tags" and isinstance(value, dict))
    if is_one and len(values) == 1:
        return values[0]
    if name not in _LISTS:
        raise InvalidRequest(f"The form must have one value for {quote(name)}.")
    return values
