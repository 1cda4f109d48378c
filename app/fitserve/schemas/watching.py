"""Outcomes, and the reports on what a version has served."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, StrictStr, model_validator

from fitserve.schemas.base import Answer, ByRow, Label, Request, Whole
from fitserve.schemas.reports import ClassificationReport, RegressionReport, Report

LONGEST_ID = 200
RowId = Whole | Annotated[StrictStr, Field(min_length=1, max_length=LONGEST_ID)]
Period = Literal["hour", "day", "week", "month"]


class Outcomes(Request):
    ids: ByRow[RowId] = Field(min_length=1, max_length=1_000_000)
    """Those that were sent with the predictions. A later outcome replaces an earlier one."""
    actual: ByRow[Label] | ByRow[ByRow[Label | None]]
    """For each id, its label or number; with several targets, a list."""
    weights: ByRow[Annotated[float, Field(ge=0, lt=1e100)]] | None = None
    """What each row counts for, as the training weights did."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name in ("actual", "weights"):
            if (values := getattr(self, name)) is not None and len(values) != len(self.ids):
                raise ValueError(
                    f"`{name}` has {len(values):,} rows, but `ids` has {len(self.ids):,}."
                )
        return self


class Receipt(Answer):
    model: str
    accepted: int
    """The number of outcomes that are now stored."""


class Window(Request):
    since: datetime | None = None
    """The earliest time of prediction that counts. Without a zone, it is in UTC."""
    until: datetime | None = None
    """The time from which predictions no longer count."""


class LiveWindow(Window):
    by: Period | None = None
    """Adds `windows`, the figures for each such period, in UTC."""


class HistoryWindow(Window):
    format: Literal["csv", "parquet"] = "csv"


class Figures(Answer):
    rows: int
    """The number of predictions that have an outcome."""
    metrics: dict[str, float | None]
    confidence: dict[str, tuple[float, float] | None]


class PeriodFigures(Figures):
    starts_at: datetime


class VersionFigures(Figures):
    version: int
    pending: int
    validation_metrics: dict[str, float | None]


class Live(Answer):
    since: datetime
    until: datetime
    pending: int
    """The version's kept predictions that have no outcome yet."""
    unmatched: int
    """The ids with an outcome, received in this time, that no version has a prediction for."""
    dropped: int
    """Predictions with ids that an overload kept out of the log."""
    unshadowed: int
    """Rows that the version could not score as a shadow, for an error or an overload."""
    validation_metrics: dict[str, float | None]
    """The headline figures of the version's validation, to set beside these."""
    windows: list[PeriodFigures] | None
    versions: list[VersionFigures]
    """The latest 20 versions of the model that have kept predictions, each on its own rows."""


class LiveRegression(Live, RegressionReport):
    pass


class LiveClassification(Live, ClassificationReport):
    pass


class LiveWithoutRows(Live, Report):
    """No prediction has an outcome yet."""


LiveReport = LiveRegression | LiveClassification | LiveWithoutRows


class Bin(Answer):
    label: str
    share: float
    share_in_training: float


class Drift(Answer):
    name: str
    drifted: bool
    """Whether the move is both sure and large."""
    psi: float
    """The population stability index. From 0.1 on, a move counts as large."""
    p_value: float
    """At most the chance of such a difference in rows like the training rows."""
    missing: float
    """The share of rows with a gap."""
    missing_in_training: float
    unseen: float | None
    """The share of rows with a level that training never saw."""
    unseen_expected: float | None
    """That share in rows like the training rows."""
    bins: list[Bin] | None


class DriftReport(Answer):
    model: str
    version: int
    since: datetime
    until: datetime
    rows: int
    """The number of rows that it scored in this time, as a shadow too."""
    drifted: list[str]
    """The features that have drifted, the furthest first."""
    features: list[Drift]
    predictions: list[Drift]
    """By target: its number, the probability of the positive class, or the likeliest class."""
    warnings: list[str]
