"""The keyword arguments that several methods share, for type checkers.

They are the fields of the schemas of the same purpose, which check them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from fitserve.schemas.algorithms import Multiclass, Normalize
from fitserve.schemas.base import Task
from fitserve.schemas.datasets import ColumnType, DecimalMark, Format
from fitserve.schemas.training import Job, WeightType

OnJob = Callable[[Job], object]
"""Gets a job, some four times a second and when it ends."""
OnBytes = Callable[[int, int], object]
"""Gets the bytes that have been sent, and their total."""


class Reading(TypedDict, total=False):
    """What a file leaves ambiguous."""

    format: Format
    separator: str
    decimal: DecimalMark
    encoding: str
    date_format: str
    header_line: int
    sheet: str


class Scoring(TypedDict, total=False):
    threshold: float | None
    strict: bool
    top_k: int | None
    interval: float | None
    explain: bool


class PredictFields(Scoring, total=False):
    keep: str | Sequence[str] | bool
    """The input's columns to put before the predictions. True keeps all."""
    ids: Any
    """One for each row. The server then keeps the predictions, for `outcomes`."""
    id_column: str | None
    keep_inputs: bool
    routing_key: str | None
    """Under a split, calls with one key get one version."""
    columns: Sequence[str] | None
    """The order of a matrix or of lists; by default the version's."""
    read: Reading | None
    add_version: bool
    """Adds the column `fitserve_model`, such as `churn@3`."""
    on_upload: OnBytes | None
    on_progress: OnJob | None
    """Is only called for a file that needs a batch job."""


class VersionFields(TypedDict, total=False):
    types: Mapping[str, ColumnType]
    validation: Mapping[str, Any]
    promote: Literal["if_better"] | bool | None
    force: bool
    seed: int
    description: str
    tags: Mapping[str, str] | Sequence[str]


class TrainFields(VersionFields, total=False):
    algorithm: str
    params: Mapping[str, Any]
    task: Task | None
    features: Sequence[str] | None
    keep_order: bool
    exclude: Sequence[str]
    where: Sequence[Mapping[str, Any]]
    reference_levels: Mapping[str, Any]
    classes: Sequence[Any] | None
    multiclass: Multiclass | None
    normalize: Normalize | None
    threshold: float | None
    costs: Mapping[str, float] | None
    weight: str | None
    weight_type: WeightType | None
    offset: str | None
    exposure: str | None
