"""Models, their versions and their aliases."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from fitserve.schemas.algorithms import Multiclass, Normalize
from fitserve.schemas.base import Answer, Label, Probability, Request, Task
from fitserve.schemas.datasets import ColumnType


class Feature(Answer):
    name: str
    type: ColumnType


class Exclusion(Answer):
    name: str
    reason: str


class Owned(Answer):
    """Something that belongs to one class or one target, where a version has several."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    label: Label | None = Field(default=None, alias="class")
    target: str | None = None


class Coefficient(Owned):
    """One term of a linear model, on the data's own scale."""

    term: str
    feature: str | None = None
    """The feature, where the term involves one alone."""
    level: str | None = None
    estimate: float | None
    std_error: float | None = None
    """Null, like the figures below, for a penalised fit and for a term that did not converge."""
    statistic: float | None = None
    """The estimate over its standard error: t where a dispersion is estimated, otherwise z."""
    p_value: float | None = None
    ci_low: float | None = None
    """With `ci_high`, the 95% Wald interval."""
    ci_high: float | None = None
    odds_ratio: float | None = None
    """The exponential of the estimate, under a logit link."""
    rate_ratio: float | None = None
    """The exponential of the estimate, under a log link."""
    ratio_ci_low: float | None = None
    ratio_ci_high: float | None = None


class FitStatistics(Answer):
    """How an unpenalised linear model fits its own training rows, by R's conventions."""

    deviance: float | None
    null_deviance: float | None
    df_residual: float
    pearson_chi2: float | None
    dispersion: float | None
    """Pearson's estimate, or 1 where the family fixes it."""
    log_likelihood: float | None
    aic: float | None
    r_squared: float | None = None
    residual_sd: float | None = None


class PathPoint(Answer):
    alpha: float
    cv_loss: float | None
    """Half the mean deviance on held-out rows."""
    nonzero: int
    """The number of penalised coefficients that are not 0."""
    coefficients: dict[str, float] | None = None
    """For up to 50 terms: the folds' median estimate, on standardised features."""


class LossPoint(Answer):
    epoch: int
    """For boosting, the number of trees."""
    loss: float | None
    """On the rows being fitted."""
    validation_loss: float | None = None
    """On the rows held out for early stopping."""


class Insight(Answer):
    """What a fit can tell about itself."""

    coefficients: list[Coefficient] | None = None
    statistics: FitStatistics | None = None
    reference_levels: dict[str, str] | None = None
    aliased: list[str] | None = None
    """Terms left out because they are combinations of earlier ones."""
    dropped: list[str] | None = None
    """Features that the lasso took out of the model altogether."""
    path: list[PathPoint] | None = None
    """The strengths of the penalty that cross-validation tried."""
    loss_curve: list[LossPoint] | None = None


class OwnedInsight(Insight, Owned):
    params: dict[str, Any]
    """The parameters that this fit chose."""


class Entry(Owned):
    """One candidate of a search."""

    algorithm: str
    params: dict[str, Any]
    status: Literal["scored", "dropped", "stopped", "failed"]
    """`dropped` fell far behind on its first fold, and `stopped` ran out of time."""
    error: str | None = None
    metric: str
    score: float | None = None
    """On held-out rows. The best of many is flattered by chance, which the report is not."""
    interval: tuple[float, float] | None = None
    rows: int
    """The most rows that it was fitted on."""
    fit_seconds: float
    by_another_worker: bool = False
    latency_us: float | None = None
    """The microseconds that scoring one row takes, with all its folds' models if it is a bag."""
    weight: float = 0.0
    """Its share in what is served."""
    request: dict[str, Any]
    """What to post to `/models` to train it alone."""


class VersionDetails(Insight):
    """What training learnt about a version. It never changes."""

    task: Task
    algorithm: str
    params: dict[str, Any]
    """Every parameter as it was used, those chosen from the data included.

    Null where it does not apply, or where each of `fits` chose its own.
    """
    fits: list[OwnedInsight] | None = None
    """With several targets or `one_vs_rest`, each fit's insight but for its coefficients."""
    leaderboard: list[Entry] | None = None
    """After a search, its candidates, the best first."""
    latency_us: float | None = None
    """After a search, the microseconds that scoring one row took on the worker."""
    target: str | list[str]
    classes: list[Label] | None
    multiclass: Multiclass | None
    normalize: Normalize | None
    threshold: float | None
    features: list[Feature]
    """In the order of rows sent as lists, which by default is the table's."""
    excluded: list[Exclusion]
    weight: str | None
    offset: str | None
    exposure: str | None
    dataset: str
    rows: int
    """The number of rows that it was fitted on."""
    metrics: dict[str, float | None]
    """The headline figures of its validation report."""
    warnings: list[str]
    seed: int
    description: str
    tags: dict[str, str] | list[str]
    request: dict[str, Any]
    """The request that trained it."""
    libraries: dict[str, str]


class VersionSummary(Answer):
    model: str
    version: int
    aliases: list[str]
    job: str
    created_at: datetime
    task: Task
    algorithm: str
    metrics: dict[str, float | None]


class Version(VersionDetails, VersionSummary):
    pass


VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]


class Traffic(Answer):
    """How the requests that name no version or alias are handled."""

    split: dict[int, float] = {}
    """By version, its share of the requests. Without it, `live` answers them all."""
    shadow: list[int] = []
    """Versions that also score each request, without answering it."""


class Headline(Answer):
    version: int
    task: Task
    algorithm: str
    metrics: dict[str, float | None]


class Model(Answer):
    name: str
    created_at: datetime
    latest: int
    """The highest version."""
    aliases: dict[str, int]
    """The version that each alias names. `live` answers requests that name no version."""
    thresholds: dict[str, float]
    """By alias, a threshold that it has in place of its version's own."""
    traffic: Traffic
    live: Headline | None
    """The version that `live` names."""


class Forceable(Request):
    force: bool = False
    """Allows a change in what callers send or get: features, their order or types, or classes."""


class AliasRequest(Forceable):
    version: VersionNumber = Field(strict=True)
    threshold: Probability | None = None
    """For two classes: what this alias decides by, in place of the version's own threshold."""


class TrafficRequest(Forceable):
    split: dict[VersionNumber, Probability] = Field({}, max_length=10)
    """By version, its share of the requests. The shares add up to 1."""
    shadow: list[VersionNumber] = Field([], max_length=10)
    """Versions that also score each request, without answering it."""

    @field_validator("split")
    @classmethod
    def _adds_up(cls, split: dict[int, float]) -> dict[int, float]:
        if split and abs((total := sum(split.values())) - 1) > 1e-6:
            raise ValueError(f"the shares must add up to 1, and these add up to {total:g}.")
        return split


class AliasMove(Answer):
    model: str
    alias: str
    kind: Literal["move", "rollback", "deletion"]
    version: int | None
    threshold: float | None
    """Null where the version's own applies."""
    previous: int | None
    actor: str
    """The key that moved it, and the job if it was one."""
    created_at: datetime
