"""Answers that are files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse

from fitserve.api.openapi import FILE
from fitserve.settings import MIB

_TABLES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
DOWNLOAD: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {kind: {"schema": FILE} for kind in _TABLES.values()}}},
}
"""The arguments of a route that gives a table."""


def send_file(path: Path, name: str, extension: str) -> Response:
    """An open file outlasts its folder, so nothing is left however the download ends."""
    headers = {
        "Content-Length": str(path.stat().st_size),
        "Content-Disposition": f'attachment; filename="{name}.{extension}"',
    }
    media_type = _TABLES.get(extension, "application/octet-stream")
    return StreamingResponse(_chunks(path.open("rb")), headers=headers, media_type=media_type)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(MIB), b"")
