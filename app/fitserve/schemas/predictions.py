"""Prediction requests and answers."""

from typing import Any, Literal

from pydantic import Field

from fitserve.schemas.base import Answer, ByRow, Label, Name, Probability, Request, Text, Texts
from fitserve.schemas.watching import RowId


class ScoreOptions(Request):
    threshold: Probability | None = None
    """For two classes, the probability from which the positive one is predicted."""
    strict: bool = False
    """Refuses unseen levels and numbers far outside the training range."""
    top_k: int | None = Field(None, ge=1, le=10**6)
    """Answers with `top`, each row's most probable classes, in place of all `probabilities`."""
    interval: float | None = Field(None, gt=0, lt=1)
    """A coverage, such as 0.9: adds `intervals` for numbers, or `sets` of classes."""
    explain: bool = False
    """Adds `explanations`."""


class PredictOptions(ScoreOptions):
    columns: Texts | None = None
    """The order of the values in rows sent as lists; by default the version's `features`."""
    ids: ByRow[RowId] | None = None
    """One for each row. The predictions are then kept, to be joined to outcomes later."""
    id_column: Text | None = None
    """With a file, in place of `ids`: the column that holds them."""
    keep_inputs: bool = False
    """Keeps the rows' raw values beside their predictions."""
    keep: Texts = []
    """With a file, and CSV or Arrow for an answer: its columns to put before the predictions."""
    keep_all: bool = False
    """In place of `keep`: all of the file's columns."""


class PredictRequest(PredictOptions):
    rows: ByRow[dict[str, Any]] | ByRow[list[Any]] = Field(min_length=1)
    """Raw values, as in the training table: records, or lists. Null is a missing value."""


class BatchRequest(ScoreOptions):
    dataset: Name
    """The id of the dataset to score."""
    keep: Texts = []
    """The dataset's columns to put before the predictions, such as its identifier."""
    keep_all: bool = False
    """In place of `keep`: all of them. One named like a column of the answer gains `input_`."""


class Candidate(Answer):
    label: Label = Field(alias="class")
    probability: float


class RowExplanation(Answer):
    """`base` plus the contributions equals `score`."""

    base: float | None
    contributions: dict[str, float | None]
    score: float | None
    label: Label | None = Field(alias="class")
    """The positive one of two classes, or else the predicted one."""
    scale: str
    """What `score` is: `prediction`, `probability`, `log_odds`, `log`, and so on."""
    method: Literal["linear", "tree_shap", "sampled_shapley"]


class Prediction(Answer):
    model: str
    version: int
    classes: list[Label] | None = None
    targets: list[str] | None = None
    predictions: list[Label] | list[list[float]]
    """For each row, a label or a number; with several `targets`, a list of numbers."""
    probabilities: list[list[float]] | None = None
    """For each row, the probability of each of `classes`."""
    top: list[list[Candidate]] | None = None
    threshold: float | None = None
    positive_class: Label | None = None
    intervals: list[list[float]] | list[list[list[float]]] | None = None
    """For each row, and each target if there are several, the low and the high end."""
    sets: list[list[Label]] | None = None
    explanations: list[RowExplanation] | list[list[RowExplanation]] | None = None
    warnings: list[str]


class PredictExample(Answer):
    rows: list[dict[str, Any]]
