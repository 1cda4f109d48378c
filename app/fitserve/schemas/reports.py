"""Reports on how good predictions are, and the requests for them."""

from typing import Literal, Self

from pydantic import Field, StrictFloat, model_validator

from fitserve.schemas.base import Answer, ByRow, Classes, Label, Name, Task
from fitserve.schemas.models import VersionNumber
from fitserve.schemas.training import Costs, Decision, RowSource


class LabelledRows(Decision, RowSource):
    """Rows that hold the target. Two classes follow the version's threshold by default."""


class CompareRequest(RowSource):
    versions: list[VersionNumber | Name] = Field(min_length=2, max_length=10)
    """Numbers or aliases. Each is set against the first."""


class BarePredictions(Decision):
    actual: ByRow[Label] = Field(min_length=1)
    predicted: ByRow[Label] | None = None
    """Numbers, or labels. Give this or `probabilities`."""
    probabilities: ByRow[ByRow[StrictFloat]] | ByRow[StrictFloat] | None = None
    """For each row, the probability of each of `classes`, or of the last of two."""
    classes: Classes | None = None
    """The classes in the order of `probabilities`, the positive one last."""
    weights: ByRow[StrictFloat] | None = None
    """How many times each row counts."""
    task: Task | None = None
    """`classification` if `predicted` holds numbers that are labels."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.predicted is None and self.probabilities is None:
            raise ValueError("Give `predicted`, or `probabilities` with `classes`.")
        if self.probabilities is not None and self.classes is None:
            raise ValueError("`probabilities` needs `classes`, to say which column is which.")
        for name in ("predicted", "probabilities", "weights"):
            values = getattr(self, name)
            if values is not None and len(values) != len(self.actual):
                raise ValueError(
                    f"`{name}` has {len(values):,} rows, but `actual` has {len(self.actual):,}."
                )
        return self


class ValidationSummary(Answer):
    method: Literal["cv", "holdout"]
    folds: int
    description: str
    """How the figures were obtained."""


class Importance(Answer):
    feature: str
    importance: float | None
    """The rise in log loss or squared error on held-out rows when the feature is shuffled."""
    std_error: float | None


class Band(Answer):
    """Rows taken together, with their mean actual and predicted values for each unit of weight."""

    rows: int
    weight: float
    """The total weight, times the exposure if there is one."""
    actual: float | None
    expected: float | None
    ratio: float | None
    """Actual over expected."""


class LevelBand(Band):
    feature: str
    level: str


class Report(Answer):
    model: str | None = None
    version: int | None = None
    rows: int
    """The number of rows scored."""
    validation: ValidationSummary | None = None
    confidence: dict[str, tuple[float, float] | None]
    """A 95% interval for each headline figure."""
    baseline: dict[str, float | None]
    """The figures of a model that ignores the features."""
    training: dict[str, float | None] | None = None
    """In a validation report, the figures of the served model on its own training rows."""
    gap: dict[str, float | None] | None = None
    """Each validation figure minus its training figure."""
    importance: list[Importance] | None = None
    gini: float | None = None
    """Twice the area between the diagonal and the Lorenz curve of rows in predicted order."""
    normalized_gini: float | None = None
    """`gini` over that of a perfect order."""
    lift: list[Band] | None = None
    """Ten bands of equal weight, from the lowest prediction to the highest."""
    actual_vs_expected: list[LevelBand] | None = None
    """For a GLM or a model with an exposure, by level, or by range of a number."""
    warnings: list[str]

    def headline(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in self.confidence}


class RegressionReport(Report):
    task: Literal["regression"] = "regression"
    rmse: float | None
    mse: float | None
    mae: float | None
    r2: float | None
    deviance: float | None = None
    """The mean deviance of a row, where the version has a family."""
    targets: "dict[str, RegressionReport] | None" = None
    """With several targets, each one's report. The figures above are then their means."""


class ClassFigures(Answer):
    label: Label
    precision: float | None
    recall: float | None
    f1: float | None
    support: float
    """The (weighted) number of rows of this class."""


class ConfusionMatrix(Answer):
    labels: list[Label]
    counts: list[list[int | float]]
    """A row for each actual class, and a column for each predicted one."""


class RocCurve(Answer):
    fpr: list[float]
    tpr: list[float]
    thresholds: list[float]
    """The first lies above every probability, so that no row is predicted positive."""
    false_positives: list[float]
    false_negatives: list[float]


class Confusion(Answer):
    actual: Label
    predicted: Label
    count: float


class ClassificationReport(Report):
    task: Literal["classification"] = "classification"
    log_loss: float | None
    auc: float | None
    """With three or more classes, the mean of their one-vs-rest AUCs."""
    accuracy: float
    brier: float | None
    per_class: list[ClassFigures]
    """Past 300 classes, the 100 with the lowest F1."""
    macro_f1: float
    confusion_matrix: ConfusionMatrix | None
    """Null past 300 classes."""
    confusions: list[Confusion] | None = None
    """Past 300 classes, the 100 commonest mistakes."""
    calibration: list[Band] | None = None
    """By the probability of the positive class, or of the most probable one of many."""
    costs: Costs | None = None
    """Those of the request, or else those that the version was trained with."""
    cost: float | None = None
    """By `costs`, the total cost of the errors."""
    mean_cost: float | None = None
    """The same for a row. Its baseline gives every row the one class that costs less."""
    roc: RocCurve | None = None
    threshold: float | None = None
    positive_class: Label | None = None


AnyReport = RegressionReport | ClassificationReport


class Difference(Answer):
    version: int
    against: int
    target: str
    metric: str
    difference: float | None
    """The figure of `version` minus that of `against`, on the same rows."""
    confidence: tuple[float, float] | None
    """Its paired 95% interval."""
    better: int | None
    """The better version, if the interval leaves out 0."""


class Comparison(Answer):
    model: str
    rows: int
    reports: list[AnyReport]
    differences: list[Difference]
    warnings: list[str]


PlotKind = Literal[
    "roc",
    "precision_recall",
    "calibration",
    "confusion",
    "lift",
    "residuals",
    "importance",
    "loss",
    "path",
    "effects",
    "boundary",
    "tree",
]
ThemeName = Literal["light", "dark"]
MOST_PANELS = 8
"""The features that one plot of `effects` has room for."""


class Plot(Answer):
    kind: PlotKind
    title: str
    description: str
    """How to read it."""
