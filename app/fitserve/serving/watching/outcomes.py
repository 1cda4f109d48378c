"""Stores outcomes, and joins them to kept predictions when they are asked for."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from fitserve.errors import InvalidRequest, InvalidRows, RowError, quote, quote_all
from fitserve.registry.database import Database
from fitserve.registry.log import OUTCOMES, Name, Span, append_rows, join, read_rows
from fitserve.registry.records import now
from fitserve.schemas.watching import Outcomes, Window
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category
from fitserve.scoring.reader import Reader
from fitserve.serving.watching.notebook import TIME

MOST_ROWS = 1_000_000
_MOST_NUMBERS = 50_000_000


def actual_column(target: str) -> str:
    return f"actual {target}"


def span_of(log: Database, window: Window, default: timedelta | None = None) -> Span:
    """Return the times that a request asks about, leaving out those that have expired."""

    def aware(moment: datetime | None) -> datetime | None:
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC)

    since, until, present = aware(window.since), aware(window.until), now()
    if since and until and since >= until:
        raise InvalidRequest("`since` must be before `until`.")
    oldest = present - timedelta(days=log.settings.log_retention_days)
    until = min(max(until or present, oldest), present)
    since = since or (until - default if default else oldest)
    return Span(min(max(since, oldest), until).astimezone(UTC), until.astimezone(UTC))


def add_outcomes(
    log: Database, model: str, outcomes: Outcomes, readers: Iterable[Artifact]
) -> None:
    """Store outcomes that one of these versions can read, or raise what the first makes of them."""
    errors = []
    for artifact in readers:
        try:
            columns = _read_actual(artifact, outcomes)
            break
        except InvalidRows as error:
            errors.append(error)
    else:
        raise errors[0]
    frame = pl.DataFrame(
        {"id": pl.Series(list(map(str, outcomes.ids)), dtype=pl.String), **columns}
    ).with_columns(
        weight=pl.Series(outcomes.weights, dtype=pl.Float64) if outcomes.weights else pl.lit(1.0),
        at=pl.lit(now(), TIME),
    )
    with log.writing() as session:
        append_rows(session, (model, OUTCOMES), frame)


def _read_actual(artifact: Artifact, outcomes: Outcomes) -> dict[str, pl.Series]:
    targets = [target.column for target in artifact.targets]
    rows = [one if isinstance(one, list) else [one] for one in outcomes.actual]
    Y, first = Reader(targets).from_rows(rows).X, targets[0]
    if (is_empty := np.isnan(Y).all(axis=1)).any():
        raise RowError(int(is_empty.argmax()), " of `actual` has no value. Leave its id out.")
    if not isinstance(first, Category):
        return {actual_column(t.name): pl.Series(y) for t, y in zip(targets, Y.T, strict=True)}
    if Y[row := int(Y.argmin()), 0] < 0:
        raise RowError(
            row,
            f" of `actual` is {quote(rows[row][0])}, which is not one of the classes: "
            f"{quote_all(artifact.classes or ())}.",
        )
    return {actual_column(first.name): pl.Series(first.levels).gather(Y[:, 0].astype(np.int64))}


class Joiner:
    """Reads one model's log. For each id, the latest prediction and the latest outcome count."""

    def __init__(self, log: Database, model: str, span: Span) -> None:
        self._log, self._model, self.span = log, model, span
        self._ever = span_of(log, Window())

    def join(self, version: int, *, only_known: bool) -> tuple[pl.DataFrame | None, int, bool]:
        """Return a version's predictions with their outcomes, in the order of their times.

        Then come the number that have none, and whether earlier ones were left out for their size.
        """
        parts, pending, taken = [], 0, pl.DataFrame(schema={"id": pl.String})
        for run in self._in_runs((self._model, version), self.span):
            run = run.sort("at", maintain_order=True).unique("id", keep="last", maintain_order=True)
            run = run.join(taken, on="id", how="anti")
            run = run.join(self._outcomes_of(run), on="id", how="left", maintain_order="left")
            pending += run["weight"].null_count()
            parts.append(run.drop_nulls("weight") if only_known else run)
            taken = pl.concat([taken, parts[-1].select("id")])
            most = (
                min(MOST_ROWS, _MOST_NUMBERS // len(run["outputs"][0])) if run.height else MOST_ROWS
            )
            if taken.height > most:
                return join(parts[::-1]).tail(most), pending, True
        return join(parts[::-1]) if taken.height else None, pending, False

    def count_unmatched(self, versions: list[int]) -> int:
        name = self._model, OUTCOMES
        left = [pl.DataFrame(schema={"id": pl.String})]
        for run in self._in_runs(name, self.span, ["id", "at"]):
            ids = run.select("id").unique()
            for version in versions:
                for known in read_rows(self._log, (self._model, version), self._ever, ["id", "at"]):
                    ids = ids.join(known, on="id", how="anti")
            left.append(ids)
        return pl.concat(left)["id"].n_unique()

    def _outcomes_of(self, predictions: pl.DataFrame) -> pl.DataFrame:
        found = [pl.DataFrame(schema={"id": pl.String, "weight": pl.Float64})]
        for run in read_rows(self._log, (self._model, OUTCOMES), self._ever):
            found.append(
                run.join(predictions, on="id", how="semi", maintain_order="left").drop("at")
            )
        return join(found[::-1]).unique("id", keep="last")

    def _in_runs(
        self, name: Name, span: Span, columns: list[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Each run costs a pass over the other side of the join, so they are made large."""
        held: list[pl.DataFrame] = []
        for run in read_rows(self._log, name, span, columns):
            held.append(run)
            if sum(one.estimated_size("mb") for one in held) > 256:
                yield join(held[::-1])
                held = []
        if held:
            yield join(held[::-1])
