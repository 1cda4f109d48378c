"""The request that trains a version, and the job that carries it out."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fitserve.errors import quote, suggest
from fitserve.schemas.algorithms import AUTO, CHOICES, Multiclass, Normalize
from fitserve.schemas.base import (
    MOST_NAMES,
    Answer,
    ByColumn,
    ByRow,
    Classes,
    GivenLabel,
    Name,
    Probability,
    Problem,
    Request,
    Task,
    Text,
    Texts,
)
from fitserve.schemas.datasets import ColumnType
from fitserve.schemas.models import Forceable, VersionNumber

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
WeightType = Literal["frequency", "precision"]
ShortText = Annotated[str, Field(max_length=256)]
_FEW = Field(max_length=100)


class RowSource(Request):
    dataset: Name | None = None
    """The id of a dataset. Give this or `rows`."""
    rows: ByRow[dict[str, Any]] | None = None
    """Records, in place of a dataset."""


class Condition(Request):
    column: Text
    op: Literal["==", "=", "!=", "<", "<=", ">", ">=", "in", "not_in"]
    value: GivenLabel | Annotated[list[GivenLabel | None], Field(max_length=MOST_NAMES)] | None
    """A value as the column spells it, null for a gap, or a list for `in` and `not_in`."""

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if isinstance(self.value, list) != (self.op in ("in", "not_in")):
            raise ValueError("`in` and `not_in` take a list, and the others one value.")
        return self


class Costs(Request):
    false_positive: float = Field(gt=0, le=1e15)
    false_negative: float = Field(gt=0, le=1e15)


class Decision(Request):
    """How a probability becomes one of two classes."""

    threshold: Probability | None = None
    """The probability from which the positive class is predicted."""
    costs: Costs | None = None
    """In place of `threshold`: has it chosen so that the errors cost least."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.threshold is not None and self.costs:
            raise ValueError("Give `threshold` or `costs`, not both.")
        return self

    @staticmethod
    def settled(threshold: float | None, costs: Costs | None) -> "Decision":
        """One that was made already. Its costs are counted, and choose nothing."""
        return Decision.model_construct(threshold=threshold, costs=costs)

    @property
    def is_given(self) -> bool:
        return self.threshold is not None or self.costs is not None


class Validation(Request):
    method: Literal["auto", "cv", "holdout", "none"] = "auto"
    """`auto` cross-validates a small table, and holds out rows of a large one."""
    folds: int | None = Field(None, ge=2, le=100)
    """For `cv`; by default 5."""
    fraction: float | None = Field(None, gt=0, lt=1)
    """For `holdout`; by default 0.2."""
    dataset: Name | None = None
    """A second dataset to validate on, in place of rows of the first."""
    group: Text | None = None
    """A column whose rows stay on one side of every split."""
    time: Text | None = None
    """A column by which validation rows come later than training rows."""

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        methods = {"folds": {"cv"}, "fraction": {"holdout"}, "dataset": {"holdout"}}
        for name in ("folds", "fraction", "dataset", "group", "time"):
            usable = {"auto", *methods.get(name, {"cv", "holdout"})}
            if getattr(self, name) is not None and self.method not in usable:
                raise ValueError(f"`{name}` has no effect with the method `{self.method}`.")
        rivals = [("dataset", name) for name in ("folds", "fraction", "group", "time")]
        for one, other in (("folds", "fraction"), ("group", "time"), *rivals):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"give `{one}` or `{other}`, not both.")
        return self


class VersionRequest(Forceable, RowSource):
    """What may differ between a version's request and a repeat of it."""

    types: ByColumn[ColumnType] = {}
    """By column, a type in place of the inferred one."""
    validation: Validation = Validation()
    promote: Literal["if_better"] | bool | None = None
    """Whether the version becomes `live`. By default, only a model's first does.

    `if_better` asks that it clearly beat `live` on rows that neither was fitted on.
    """
    seed: int = Field(0, ge=0, lt=2**31)
    description: Text = ""
    tags: Annotated[dict[ShortText, ShortText], _FEW] | Annotated[list[ShortText], _FEW] = {}


class RetrainRequest(VersionRequest):
    """A field that is left out keeps the version's value, but for `promote` and `force`."""

    version: VersionNumber | Name = "live"
    """The number or alias of the version whose request is repeated."""


class TrainRequest(Decision, VersionRequest):
    name: Name
    """The model that gains a version."""
    target: Text | Annotated[list[Text], Field(min_length=1, max_length=100)]
    """The column to predict. Several give one regression for each, served as one version."""
    algorithm: str = Field(AUTO, json_schema_extra={"enum": [*CHOICES]})
    params: dict[str, Any] = {}
    """The algorithm's parameters: see the schema named after it, such as `BoostingParams`."""
    task: Task | None = None
    """Needed only where neither the algorithm nor the target tells."""
    features: Annotated[Texts, Field(min_length=1)] | None = None
    """By default, every other column but identifiers, constants and free text."""
    keep_order: bool = False
    """Gives the version its `features` in the order written here, in place of the table's."""
    exclude: Texts = []
    where: list[Condition] = Field([], max_length=100)
    """Keeps the rows that meet every condition."""
    reference_levels: ByColumn[GivenLabel] = {}
    """By column, for linear models; by default the commonest level."""
    classes: Classes | None = None
    """The order of the classes, the positive one last; by default sorted."""
    multiclass: Multiclass | None = None
    normalize: Normalize | None = None
    """For `one_vs_rest`: a softmax of the log-odds, or each probability over their sum."""
    weight: Text | None = None
    """A column of row weights. A row of weight 0 is as if absent."""
    weight_type: WeightType | None = None
    """By default `frequency`: a weight of 2 counts as two rows."""
    offset: Text | None = None
    """A column that is added to the score, before the inverse link."""
    exposure: Text | None = None
    """A column by which the target is divided for the fit, and the prediction multiplied."""

    @field_validator("algorithm")
    @classmethod
    def _known_algorithm(cls, algorithm: str) -> str:
        if algorithm not in CHOICES:
            raise ValueError(f"{quote(algorithm)} is unknown. {suggest(algorithm, CHOICES)}")
        return algorithm

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if self.keep_order and not self.features:
            raise ValueError("`keep_order` has no effect without `features`.")
        if self.force and not self.promote:
            raise ValueError("`force` has no effect without `promote`.")
        if self.promote == "if_better" and self.validation.method == "none":
            raise ValueError("`if_better` compares held-out predictions, so it needs a validation.")
        return self

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target


class Leader(Answer):
    algorithm: str
    score: float | None


class Best(Leader):
    """The best candidate of a search so far."""

    metric: str
    candidates: int
    """How many have been scored."""
    leaders: list[Leader] = []
    """The best of each algorithm, the best first."""


class Verdict(Answer):
    """How a new version compares with the one that was live."""

    against: int
    is_better: bool = False
    reason: str


class Job(Answer):
    id: str
    kind: Literal["train", "batch", "import"]
    status: JobStatus
    model: str
    version: int | None
    """The version that the job published, or that a batch is predicted by."""
    dataset: str
    result: str | None
    """The id of the dataset that a batch made."""
    progress: float
    """From 0 to 1."""
    best: Best | None
    error: str | None
    """Why the job failed."""
    error_code: str | None
    promoted: bool
    """Whether the version became `live`."""
    promotion_reason: str | None
    """Why it did or did not."""
    warnings: list[str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


class JobProblem(Problem):
    job: Job | None = None
    """The job, if it was accepted and then failed or was cancelled."""
