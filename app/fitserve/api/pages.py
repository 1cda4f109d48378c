"""Serves the console's files."""

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from fitserve import console
from fitserve.api.gate import CONSOLE_FILES


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(console.HEADERS)
        return response


def serve_console(app: FastAPI) -> None:
    files = _Files(directory=console.FILES)

    async def index(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    async def algorithms(_: Request) -> Response:
        return Response(console.write_algorithms(), 200, console.HEADERS, "text/javascript")

    app.add_route("/", index, include_in_schema=False)
    app.add_route(f"{CONSOLE_FILES}/algorithms.js", algorithms, include_in_schema=False)
    app.mount(CONSOLE_FILES, files)
