"""Export and import of a version as one file."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import is_form, save_body, save_form, scratch_file
from fitserve.api.downloads import send_file
from fitserve.api.models import get_version
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import ModelName, Selector, TheCaller, TheService
from fitserve.errors import InvalidRequest
from fitserve.schemas.models import Version
from fitserve.serving.transfer import export_file, export_onnx, import_file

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
    format: Literal["fitserve", "onnx"] = "fitserve",
) -> Response:
    """Another installation imports a `fitserve` file, and `fitserve.scoring.load` predicts from it.

    An `onnx` file is first checked against the version with ONNX Runtime. Where it could not give
    the same answers, a 422 says why.
    """
    with service.settings.scratch_file() as path:
        number = (export_onnx if format == "onnx" else export_file)(service, name, version, path)
        return send_file(path, f"{name}-{number}", format)


@router.post(
    "/{name}/import",
    status_code=201,
    summary="Add an exported file as a model's next version",
    openapi_extra=takes(None, None, _BODIES),
)
async def import_version(
    request: Request, response: Response, service: TheService, caller: TheCaller, name: ModelName
) -> Version:
    """Send the file as the body, or as the form field `file`.

    A model's first version becomes `live`, and later ones do not.
    """
    async with scratch_file(service.settings) as path:
        if not is_form(request):
            await save_body(request, path)
        elif (await save_form(request, path))[0] or not path.exists():
            raise InvalidRequest(
                "The form must have `file` alone. With curl: `-F file=@churn.fitserve`."
            )
        number = await run_in_threadpool(import_file, service, name, path, caller)
    response.headers["Location"] = f"/models/{name}/versions/{number}"
    return await run_in_threadpool(get_version, service, name, str(number))
