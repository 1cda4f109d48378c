"""Export and import of a version as one file."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import is_form, save_body, save_form, scratch_file
from fitserve.api.models import get_version
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import ModelName, Selector, TheService
from fitserve.errors import InvalidRequest
from fitserve.schemas.models import Version
from fitserve.serving.transfer import export_file, import_file

router = APIRouter(prefix="/models", tags=["registry"])

_BINARY = "application/octet-stream"
_BODIES = {
    _BINARY: {"schema": FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": FILE}}},
}


@router.get(
    "/{name}/versions/{version}/export",
    summary="Download a version as one file",
    response_class=Response,
    responses={200: {"content": {_BINARY: {"schema": FILE}}}},
)
def export_version(
    service: TheService,
    name: ModelName,
    version: Selector,
    format: Literal["fitserve"] = "fitserve",
) -> Response:
    """Another installation imports the file, and `fitserve.scoring.load` predicts from it."""
    number, content = export_file(service, name, version)
    headers = {"Content-Disposition": f'attachment; filename="{name}-{number}.{format}"'}
    return Response(content, headers=headers, media_type=_BINARY)


@router.post(
    "/{name}/import",
    status_code=201,
    summary="Add an exported file as a model's next version",
    openapi_extra=takes(None, None, _BODIES),
)
async def import_version(
    request: Request, response: Response, service: TheService, name: ModelName
) -> Version:
    """Send the file as the body, or as the form field `file`.

    A model's first version becomes `live`, and later ones do not.
    """
    async with scratch_file(service.settings) as path:
        if not is_form(request):
            await save_body(request, path)
        elif await save_form(request, path) or not path.exists():
            raise InvalidRequest(
                "The form must have `file` alone. With curl: `-F file=@churn.fitserve`."
            )
        number = await run_in_threadpool(import_file, service, name, path)
    response.headers["Location"] = f"/models/{name}/versions/{number}"
    return await run_in_threadpool(get_version, service, name, str(number))
