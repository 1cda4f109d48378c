"""`/datasets`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import is_form, save_body, save_form, scratch_file
from fitserve.api.downloads import DOWNLOAD, send_file
from fitserve.api.openapi import FILE, takes
from fitserve.api.parameters import Cursor, DatasetId, TheCaller, TheService, shown
from fitserve.errors import InvalidRequest
from fitserve.registry import datasets
from fitserve.registry.database import page
from fitserve.registry.records import DatasetRecord
from fitserve.schemas.base import Page, validate
from fitserve.schemas.datasets import (
    Dataset,
    DatasetRows,
    ProfiledDataset,
    UploadOptions,
)
from fitserve.tables.uploads import HELPERS, prepare_upload
from fitserve.tables.writing import Download, write_dataset
from fitserve.training.roles import why_useless

router = APIRouter(prefix="/datasets", tags=["datasets"])

_BODIES = {
    "text/csv": {
        "schema": {"type": "string"},
        "examples": shown("size,price\n50,200\n80,310\n120,455\n"),
    },
    "application/json": {
        "schema": {
            "type": "array",
            "items": {"type": "object"},
            "x-limit": "FITSERVE_MAX_UPLOAD_BYTES",
        },
        "examples": shown([{"size": 50, "price": 200}]),
    },
    "application/octet-stream": {"schema": FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": FILE}}},
}
_MOST_CELLS = 1_000_000


@router.post(
    "", status_code=201, summary="Upload a table", openapi_extra=takes(None, None, _BODIES)
)
async def upload_dataset(
    request: Request,
    response: Response,
    service: TheService,
    caller: TheCaller,
    options: Annotated[UploadOptions, Query()],
) -> Dataset:
    """Takes CSV, TSV, xlsx, Parquet, Arrow, JSON records or JSON Lines, plain or gzipped.

    Send it as the body, or as the form field `file`.
    """
    async with scratch_file(service.settings) as path:
        if is_form(request):
            fields, named = await save_form(request, path)
            options = validate(
                UploadOptions, named | options.model_dump(exclude_none=True) | fields
            )
            if not path.exists():
                raise InvalidRequest("The form has no `file`. With curl: `-F file=@table.csv`.")
        else:
            await save_body(request, path)
        upload = await run_in_threadpool(prepare_upload, path, options, service.settings)
        dataset = await run_in_threadpool(service.add_dataset, upload, caller)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return dataset


@router.get("", summary="List the datasets, the newest first")
def list_datasets(service: TheService, caller: TheCaller, cursor: Cursor = None) -> Page[Dataset]:
    with service.database.reading() as session:
        records, last = page(
            session, datasets.select_datasets(caller), DatasetRecord.serial, cursor
        )
        items = datasets.describe_datasets(session, Dataset, records, caller)
    return Page[Dataset](items=items, next=last)


@router.get("/{id}", summary="Show a dataset, with a profile of each column")
def get_dataset(service: TheService, caller: TheCaller, id: DatasetId) -> ProfiledDataset:
    with service.database.reading() as session:
        record = datasets.get_dataset(session, id, caller)
        (dataset,) = datasets.describe_datasets(session, ProfiledDataset, [record], caller)
    for column in dataset.columns:
        if reason := why_useless(column, dataset.rows, len(dataset.columns) - 1):
            dataset.left_out[column.name] = reason
    return dataset


@router.get("/{id}/rows", summary="Show a dataset's first rows, as they were read")
def get_rows(
    service: TheService,
    caller: TheCaller,
    id: DatasetId,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> DatasetRows:
    table = service.open_table(id, caller)
    if min(limit, table.facts.rows) * len(table.profiles) > _MOST_CELLS:
        raise InvalidRequest(
            f"For this table, `limit` goes up to {_MOST_CELLS // len(table.profiles):,}."
        )
    columns = table.head(limit)
    rows = zip(*(series.to_list() for series in columns.values()), strict=True)
    return DatasetRows(rows=[dict(zip(columns, row, strict=True)) for row in rows])


@router.get(
    "/{id}/download",
    summary="Download a dataset as CSV or Parquet",
    **DOWNLOAD,
)
def download_dataset(
    service: TheService, caller: TheCaller, id: DatasetId, format: Download = "csv"
) -> Response:
    """The values are as they were read. In CSV, text that looks like a formula follows a `'`."""
    facts = service.open_table(id, caller).facts
    with service.settings.scratch_file() as path:
        arguments = facts, service.settings, format, path
        if facts.rows * len(facts.columns) > _MOST_CELLS:
            HELPERS.run(write_dataset, arguments)
        else:
            write_dataset(*arguments)
        return send_file(path, facts.id, format)


@router.delete("/{id}", status_code=204, summary="Delete a dataset")
def delete_dataset(service: TheService, caller: TheCaller, id: DatasetId) -> None:
    """The versions that were trained on it go on serving."""
    with service.database.writing() as session:
        deleted = datasets.delete_dataset(session, id, caller)
    service.reclaim(deleted)
