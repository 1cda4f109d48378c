"""Reports, outcomes and drift."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from fitserve.client.connection import dump_json, to_path
from fitserve.client.datasets import Datasets, Table
from fitserve.client.failures import warn
from fitserve.client.files import Target
from fitserve.client.options import OnBytes, Reading
from fitserve.client.references import Reference, spell_reference, split_reference
from fitserve.errors import InvalidRequest, InvalidRows
from fitserve.schemas.reports import (
    AnyReport,
    ClassificationReport,
    Comparison,
    PlotKind,
    RegressionReport,
)
from fitserve.schemas.watching import (
    DriftReport,
    LiveClassification,
    LiveRegression,
    LiveReport,
    LiveWithoutRows,
    Period,
    Receipt,
)

_REPORTS: dict[str, type[AnyReport]] = {
    "regression": RegressionReport,
    "classification": ClassificationReport,
}
_LIVE: dict[str, type[LiveReport]] = {
    "regression": LiveRegression,
    "classification": LiveClassification,
}
_OUTCOMES_AT_ONCE = 100_000


class Metrics(Datasets):
    def report(
        self,
        model: Reference,
        *,
        threshold: float | None = None,
        costs: Mapping[str, float] | None = None,
    ) -> AnyReport:
        """Return a version's validation report, from rows that the fit never saw."""
        query = {"threshold": threshold, "costs": costs and dump_json(costs).decode()}
        found = self._figures("GET", _path(model), query=query)
        return _REPORTS[found["task"]].model_validate(found)

    def evaluate(
        self,
        model: Reference,
        table: Table,
        *,
        threshold: float | None = None,
        costs: Mapping[str, float] | None = None,
        read: Reading | None = None,
        on_upload: OnBytes | None = None,
    ) -> AnyReport:
        """Return the same report on labelled rows, which are uploaded first."""
        path, dataset = _path(model), self.upload(table, read=read, on_upload=on_upload)
        body = {"dataset": dataset.id, "threshold": threshold, "costs": costs}
        found = self._figures("POST", path, body)
        return _REPORTS[found["task"]].model_validate(found)

    def compare(
        self,
        name: str,
        versions: Sequence[int | str],
        table: Table,
        *,
        read: Reading | None = None,
        on_upload: OnBytes | None = None,
    ) -> Comparison:
        """Set versions, by number or alias, against the first of them on the same labelled rows."""
        path = to_path("/metrics/{}/compare", name)
        dataset = self.upload(table, read=read, on_upload=on_upload)
        body = {"versions": versions, "dataset": dataset.id}
        return Comparison.model_validate(self._figures("POST", path, body))

    def plot(
        self, model: Reference, kind: PlotKind, to: Target, *, target: str | None = None
    ) -> None:
        """Write a plot as SVG."""
        self._save(_path(model) + to_path("/plots/{}.svg", kind), to, target=target)

    def outcomes(self, model: Reference, ids: Any, actual: Any, *, weights: Any = None) -> int:
        """Tell what happened to the rows that had these ids, and return how many were stored.

        Each is a list or a column. With several targets, `actual` is a frame or a matrix.
        """
        from fitserve.client.chunks import shift_rows
        from fitserve.client.frames import to_ids, to_list

        path = to_path("/metrics/{}/outcomes", split_reference(model)[0])
        columns = {"ids": to_ids(ids), "actual": to_list(actual)}
        columns |= {} if weights is None else {"weights": to_list(weights)}
        count, accepted = len(columns["ids"]), 0
        for name, values in columns.items():
            if len(values) != count:
                raise InvalidRequest(f"`{name}` has {len(values):,} rows, but `ids` has {count:,}.")
            if None in values:
                raise InvalidRows(
                    f"Row {values.index(None) + 1} of `{name}` has no value. Leave it out."
                )
        for start in range(0, count, _OUTCOMES_AT_ONCE):
            body = {name: own[start : start + _OUTCOMES_AT_ONCE] for name, own in columns.items()}
            try:
                accepted += self._call(Receipt, "POST", path, body, is_repeatable=True).accepted
            except InvalidRows as error:
                error.args = (shift_rows(str(error), start),)
                raise
        return accepted

    def live(
        self,
        model: Reference,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        by: Period | None = None,
    ) -> LiveReport:
        """Return the report on served predictions that have outcomes."""
        query = {"since": since, "until": until, "by": by}
        found = self._figures("GET", f"{_path(model)}/live", query=query)
        return _LIVE.get(found.get("task"), LiveWithoutRows).model_validate(found)

    def drift(
        self, model: Reference, *, since: datetime | None = None, until: datetime | None = None
    ) -> DriftReport:
        """Return how served rows differ from those of training, by default in the last day."""
        query = {"since": since, "until": until}
        return DriftReport.model_validate(
            self._figures("GET", f"{_path(model)}/drift", query=query)
        )

    def _figures(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **options: Any
    ) -> Any:
        found = self._read(self._send(method, path, body, **options, is_repeatable=True))
        warn(found["warnings"])
        return found


def _path(model: Reference) -> str:
    return f"/metrics/{spell_reference(model)}"
