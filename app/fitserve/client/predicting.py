"""Predictions for frames, records, matrices and files."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload
from uuid import uuid4

import httpx

from fitserve.client.datasets import Datasets, Frame, Table, check_reading
from fitserve.client.failures import read_warnings, warn
from fitserve.client.files import File, Target, is_file, open_body, open_target
from fitserve.client.jobs import Jobs
from fitserve.client.options import OnBytes, OnJob, PredictFields, Reading, Scoring
from fitserve.client.references import Reference, spell_reference
from fitserve.errors import Forbidden, InvalidRequest, TooLarge, quote, suggest
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import Dataset
from fitserve.schemas.predictions import PredictExample, ScoreOptions
from fitserve.schemas.training import Job
from fitserve.serving.kept import name_kept, warn_of_renaming

if TYPE_CHECKING:
    import polars as pl
    from numpy.typing import NDArray

SameFrame = TypeVar("SameFrame", bound=Frame)
Record = dict[str, Any]

VERSION_COLUMN = "fitserve_model"
_ARROW, _CSV = "application/vnd.apache.arrow.stream", "text/csv"
_ID_COLUMN = "fitserve_id"
# The server's default. It refuses a larger body, but only after it has all been sent.
_MOST_BODY_BYTES = 64 * 2**20


class Predicting(Datasets, Jobs):
    @overload
    def predict(
        self, model: Reference, rows: SameFrame, **options: Unpack[PredictFields]
    ) -> SameFrame: ...
    @overload
    def predict(
        self, model: Reference, rows: File | Dataset, **options: Unpack[PredictFields]
    ) -> "pl.DataFrame": ...
    @overload
    def predict(
        self, model: Reference, rows: "NDArray[Any]", **options: Unpack[PredictFields]
    ) -> "NDArray[Any]": ...
    @overload
    def predict(
        self, model: Reference, rows: Mapping[str, Any], **options: Unpack[PredictFields]
    ) -> Record: ...
    @overload
    def predict(
        self,
        model: Reference,
        rows: Sequence[Mapping[str, Any] | list[Any] | tuple[Any, ...]],
        **options: Unpack[PredictFields],
    ) -> list[Record]: ...
    def predict(self, model: Reference, rows: Any, **options: Unpack[PredictFields]) -> Any:
        """Return `prediction` and its companions for each row, in the kind that the rows are.

        A pandas frame keeps its index, a matrix gets a structured array, and a file or a dataset
        gets a Polars frame. One version, at one threshold, answers for all the rows.
        """
        import polars as pl

        reference, query = spell_reference(model), _as_query(rows, options)
        if not (is_file(rows) or isinstance(rows, Dataset)):
            return self._predict_rows(reference, rows, query, options)
        done = self._predict_stored(reference, rows, query, options, _ARROW)
        if isinstance(done, Job):
            answer = self.read_dataset(done.result or "")
        else:
            answer = pl.read_ipc_stream(BytesIO(done.content))
        return _finish(answer, _version_of(done), options)

    def predict_csv(
        self, model: Reference, file: File | Dataset, to: Target, **options: Unpack[PredictFields]
    ) -> str:
        """Write a file's predictions as CSV that is safe in a spreadsheet. Return the version."""
        if not (is_file(file) or isinstance(file, Dataset)) or options.get("add_version"):
            raise InvalidRequest("For rows that are in no file, and `add_version`, use `predict`.")
        reference, query = spell_reference(model), _as_query(file, options)
        with open_target(to) as output:
            done = self._predict_stored(reference, file, query, options, _CSV)
            if isinstance(done, Job):
                self.download(done.result or "", output)
            else:
                output.write(done.content)
        return _version_of(done)

    def batch(
        self,
        model: Reference,
        table: Table,
        *,
        keep: str | Sequence[str] | bool = (),
        read: Reading | None = None,
        wait: bool = True,
        on_upload: OnBytes | None = None,
        on_progress: OnJob | None = None,
        **options: Unpack[Scoring],
    ) -> Job:
        """Have a worker score a table. The job's `result` is for `read_dataset` or `download`."""
        path = f"/predict/{spell_reference(model)}/batch"
        body = validate(ScoreOptions, options).model_dump(exclude_defaults=True)
        dataset = self.upload(table, read=read, on_upload=on_upload)
        return self._start(path, body | _keeping(keep) | {"dataset": dataset.id}, wait, on_progress)

    def example(self, model: Reference) -> Record:
        """Return a row that the version takes, with its columns in their order."""
        return self._call(PredictExample, "GET", f"/predict/{spell_reference(model)}/example").rows[
            0
        ]

    def _predict_rows(self, model: str, rows: Any, query: Record, options: PredictFields) -> Any:
        from fitserve.client import frames
        from fitserve.client.chunks import Chunks

        columns = options.get("columns")
        sent = frame = frames.to_frame(
            rows, lambda: [*(self.example(model) if columns is None else columns)]
        )
        if columns is not None and frame.columns != list(map(str, columns)):
            raise InvalidRequest("`columns` has no effect on rows that have their own names.")
        named = _named(keep := options.get("keep", ()))
        frames.find_places(frame, named)
        if (ids := options.get("ids")) is not None:
            if len(ids := frames.to_series(frames.to_ids(ids))) != frame.height:
                raise InvalidRequest(f"`ids` has {len(ids):,} values for {frame.height:,} rows.")
            sent, query["id_column"] = frame.hstack([ids.alias(_ID_COLUMN)]), _ID_COLUMN
        if not frame.height:
            query |= {"id_column": None, "keep_inputs": None}
        # One key holds all the chunks to one side of a split.
        query.setdefault("routing_key", uuid4().hex)

        def ask(reference: str, more: Mapping[str, Any], body: bytes) -> httpx.Response:
            return self._ask(reference, {**query, **more}, body, {"Content-Type": _ARROW}, _ARROW)

        answer, version = (chunks := Chunks(ask, model)).score(sent)
        answer = _finish(answer, version, options)
        kept = name_kept(frame.columns if keep is True else [], named, answer.columns)
        warn([*chunks.warnings, *warn_of_renaming(kept)])
        return frames.in_kind(answer, rows, frame, kept)

    def _predict_stored(
        self, model: str, rows: File | Dataset, query: Record, options: PredictFields, form: str
    ) -> httpx.Response | Job:
        """A file is never split, since its dates and decimal marks follow from all of it."""
        if options.get("ids") is not None or options.get("columns") is not None:
            raise InvalidRequest("A file names its own columns, and takes `id_column` for `ids`.")
        if isinstance(rows, Dataset):
            _refuse_ids(query, "A dataset is scored by a batch job")
            return self._as_batch(model, rows, options)
        keep, reading = options.get("keep", ()), check_reading(rows, options.get("read"))
        query |= reading | _keeping(keep)
        with open_body(rows, options.get("on_upload")) as body:
            try:
                if body.size <= _MOST_BODY_BYTES or "id_column" in query:
                    # This type marks the body as a file. Its content tells the format.
                    response = self._ask(
                        model, query, body, {"Content-Type": _CSV, **body.headers}, form
                    )
                    warn(read_warnings(response))
                    return response
            except TooLarge as error:
                _refuse_ids(query, f"{error} The file could be scored by a batch job")
            try:
                dataset = self._upload(body, reading)
            except Forbidden as error:
                raise Forbidden(
                    f"The file is so large that it needs a batch job. {error}"
                ) from error
        job = self._as_batch(model, dataset, options)
        warn([f"The file needed a batch job, whose datasets stay: {dataset.id} and {job.result}."])
        return job

    def _as_batch(self, model: str, dataset: Dataset, options: PredictFields) -> Job:
        names = ("keep", "on_progress", *ScoreOptions.model_fields)
        fields: Record = {name: value for name, value in options.items() if name in names}
        return self.batch(model, dataset, **fields)

    def _ask(
        self, model: str, query: Record, body: Any, headers: dict[str, str], form: str
    ) -> httpx.Response:
        options: Record = {"query": query, "content": body, "headers": headers | {"Accept": form}}
        response = self._send("POST", f"/predict/{model}", **options, is_repeatable=True)
        if "fitserve-model" not in response.headers:
            raise self._foreign(response)
        return response


def _as_query(rows: object, options: PredictFields) -> Record:
    for name in options.keys() - (known := PredictFields.__annotations__):
        raise InvalidRequest(f"The option {quote(name)} is unknown. {suggest(name, known)}")
    if options.get("ids") is not None and options.get("id_column") is not None:
        raise InvalidRequest("Give `ids` or `id_column`, not both.")
    check_reading(rows, options.get("read"))
    names = ("id_column", "keep_inputs", "routing_key", *ScoreOptions.model_fields)
    return {
        name: value
        for name, value in options.items()
        if name in names and value is not None and value is not False
    }


def _refuse_ids(query: Record, cause: str) -> None:
    if "id_column" in query or "keep_inputs" in query:
        raise TooLarge(f"{cause}, which keeps no ids. Send the rows in parts, or as a frame.")


def _named(keep: Any) -> list[str]:
    if isinstance(keep, bool):
        return []
    return [keep] if isinstance(keep, str) else list(map(str, keep))


def _keeping(keep: Any) -> Record:
    return {"keep_all": True} if keep is True else {"keep": _named(keep)}


def _version_of(done: httpx.Response | Job) -> str:
    return spell_reference(done) if isinstance(done, Job) else done.headers["fitserve-model"]


def _finish(answer: "pl.DataFrame", version: str, options: PredictFields) -> "pl.DataFrame":
    import polars as pl

    if options.get("interval") and answer.columns.count("set") > answer.columns.count("low"):
        labels = pl.List(answer.schema["prediction"])
        answer = answer.with_columns(pl.col("set").str.json_decode(labels))
    if options.get("add_version"):
        answer = answer.with_columns(pl.lit(version).alias(VERSION_COLUMN))
    return answer
