"""Training and retraining."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import orjson

from fitserve.client.connection import dump_json, to_path
from fitserve.client.datasets import Datasets, Table
from fitserve.client.files import is_file
from fitserve.client.jobs import Jobs
from fitserve.client.options import OnBytes, OnJob, Reading, TrainFields, VersionFields
from fitserve.client.references import Reference, split_reference
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import Dataset
from fitserve.schemas.training import Job, RetrainRequest, TrainRequest

_NAMING_COLUMNS = ("target", "features", "exclude", "weight", "offset", "exposure")


class Training(Datasets, Jobs):
    def train(
        self,
        table: Table,
        *,
        name: str,
        target: str | Sequence[str],
        read: Reading | None = None,
        wait: bool = True,
        on_upload: OnBytes | None = None,
        on_progress: OnJob | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[TrainFields],
    ) -> Job:
        """Add a version to a model. The fields are those of `POST /models`.

        The job that is returned stands for its version wherever a model is asked for.
        """
        body = _as_plain({"name": name, "target": target, **fields})
        # A slip should not cost an upload.
        request = validate(TrainRequest, body)
        validate(CHOICES[request.algorithm].params, request.params, within="params")
        dataset = self.upload(table, read=read, on_upload=on_upload)
        if not (is_file(table) or isinstance(table, Dataset)):
            body |= _follow_categories(table, dataset, request)
        body["dataset"] = dataset.id
        return self._start("/models", body, wait, on_progress, idempotency_key)

    def retrain(
        self,
        model: Reference,
        table: Table,
        *,
        read: Reading | None = None,
        wait: bool = True,
        on_upload: OnBytes | None = None,
        on_progress: OnJob | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[VersionFields],
    ) -> Job:
        """Repeat a version's request on other rows, keeping its features and classes."""
        name, selector = split_reference(model)
        path = to_path("/models/{}/retrain", name)
        body = _as_plain({**fields, "version": "live" if selector is None else selector})
        validate(RetrainRequest, body)
        body["dataset"] = self.upload(table, read=read, on_upload=on_upload).id
        return self._start(path, body, wait, on_progress, idempotency_key)


def _as_plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = orjson.loads(dump_json(fields))
    # pandas may name columns by numbers, which an upload spells as text.
    for name in _NAMING_COLUMNS:
        if (value := body.get(name)) is not None:
            body[name] = list(map(str, value)) if isinstance(value, list) else str(value)
    return body


def _follow_categories(table: object, dataset: Dataset, request: TrainRequest) -> dict[str, Any]:
    """Return the fields that say what a frame's own types do, where the caller has not."""
    from fitserve.client.frames import find_categories

    categories = find_categories(table)
    amounts = {request.weight, request.offset, request.exposure, request.validation.time}
    amounts |= {one.column for one in request.where if one.op[0] in "<>"}
    if request.task == "regression":
        amounts.update(request.targets)
    types = {
        column.name: "category"
        for column in dataset.columns
        if column.type == "number" and column.name in categories and column.name not in amounts
    }
    fields: dict[str, Any] = {"types": types | request.types}
    target = request.targets[0]
    if categories.get(target) and not (request.classes or request.where or target in amounts):
        fields["classes"] = categories[target]
    return fields
