"""Tables to the server and back."""

from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import httpx

from fitserve.client.connection import Connection, to_path
from fitserve.client.failures import warn
from fitserve.client.files import Body, File, Target, is_file, open_body, open_target
from fitserve.client.options import OnBytes, Reading
from fitserve.errors import InvalidRequest
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import Dataset, ProfiledDataset, ReadOptions

if TYPE_CHECKING:
    import polars as pl


class Frame(Protocol):
    """A pandas or Polars frame."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


Table = File | Frame | list[dict[str, Any]] | Dataset
"""A path, a file's bytes, an open file, a frame, records, or what `upload` returned."""


class Datasets(Connection):
    def upload(
        self, table: Table, *, read: Reading | None = None, on_upload: OnBytes | None = None
    ) -> Dataset:
        """Store a table. The same one again is the same dataset. A pandas index is left out."""
        query = check_reading(table, read)
        if isinstance(table, Dataset):
            return table
        with open_body(table if is_file(table) else _as_file(table), on_upload) as body:
            return self._upload(body, query)

    def datasets(self) -> list[Dataset]:
        """Return all, the newest first."""
        return list(self._list(Dataset, "/datasets"))

    def dataset(self, dataset_id: str) -> ProfiledDataset:
        """Return a dataset, with a profile of each column."""
        return self._call(ProfiledDataset, "GET", _path(dataset_id))

    def read_dataset(self, dataset: Dataset | str) -> "pl.DataFrame":
        """Return a dataset's rows, as the server read them."""
        import polars as pl

        self.download(dataset, content := BytesIO(), parquet=True)
        content.seek(0)
        return pl.read_parquet(content).cast({pl.selectors.enum(): pl.String})

    def download(self, dataset: Dataset | str, to: Target, *, parquet: bool | None = None) -> None:
        """Write a dataset as CSV, or as Parquet, which a path's ending may ask for too."""
        if parquet is None:
            parquet = isinstance(to, str | Path) and Path(to).suffix.lower() == ".parquet"
        self._save(f"{_path(dataset)}/download", to, format="parquet" if parquet else "csv")

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._send("DELETE", _path(dataset))

    def _upload(self, body: Body, query: dict[str, Any]) -> Dataset:
        query = query | {"filename": body.filename}
        options: dict[str, Any] = {"query": query, "content": body, "headers": body.headers}
        dataset = self._call(Dataset, "POST", "/datasets", **options, is_repeatable=True)
        warn(dataset.warnings)
        return dataset

    def _save(self, path: str, to: Target, **query: Any) -> None:
        with (
            open_target(to) as file,
            closing(self._send("GET", path, query=query, stream=True)) as response,
        ):
            try:
                file.writelines(response.iter_bytes())
            except httpx.RequestError as error:
                raise self._unreachable(error) from error


def check_reading(table: object, read: Reading | None) -> dict[str, Any]:
    """Return the options for reading a file as a query."""
    if read and not is_file(table):
        raise InvalidRequest(f"`{next(iter(read))}` only has an effect on a file.")
    return validate(ReadOptions, read).model_dump(exclude_unset=True) if read else {}


def _path(dataset: Dataset | str) -> str:
    return to_path("/datasets/{}", dataset if isinstance(dataset, str) else dataset.id)


def _as_file(table: object) -> BytesIO:
    from fitserve.client.frames import to_frame

    if (frame := to_frame(table)).is_empty():
        raise InvalidRequest("The table has no rows.")
    # The server stores what it is sent, and reads Parquet a few columns at a time.
    frame.write_parquet(content := BytesIO(), compression="lz4", statistics=False)
    content.seek(0)
    return content
