"""What an algorithm is given, and what it returns.

An algorithm is a module with two functions:

    encode(sample, params, run) -> Features
    fit(sample, features, params, run) -> Fit

Both see one training fold and nothing else. One that stops early may also offer a search

    fit_together(folds, params, run) -> list[Fit]

which fits all folds in step, and stops them together by their held-out rows. That costs no inner
split and no refit, and a single stopping point for all can hardly overfit those rows. The fits'
`params` are then those for a fit of all the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic
from typing import Any, Generic, TypeVar

import numpy as np

from fitserve.evaluation.figures import finite
from fitserve.schemas.algorithms import Multiclass, Normalize
from fitserve.schemas.models import Insight, LossPoint
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import Column
from fitserve.scoring.features import Features
from fitserve.scoring.links import Link
from fitserve.scoring.member import Scorer

Encoding = TypeVar("Encoding", bound=Features)
_BY_ROW = ("X", "y", "weight", "counts", "offset", "groups", "times", "places")


@dataclass(frozen=True)
class Sample:
    """Rows to fit on."""

    columns: list[Column]
    X: Array
    """The reader's matrix. Its first columns are the features."""
    y: Array
    """Class indices, or numbers; with an exposure, the rate."""
    classes: list[Label]
    """Empty for a regression."""
    weight: Array
    """Positive, and times the exposure if there is one."""
    counts: Array
    """How many observations each row stands for."""
    offset: Array | None = None
    groups: Array | None = None
    times: Array | None = None
    places: Array | None = None
    """Where each row is among the dataset's rows that count."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_scores(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def relative_weight(self) -> Array:
        return self.weight / self.weight.mean()

    @property
    def prior(self) -> Array:
        return np.bincount(self.y, self.weight, len(self.classes)) / self.weight.sum()

    def take(self, rows: Array | slice) -> "Sample":
        arrays = {name: getattr(self, name) for name in _BY_ROW}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    def against_rest(self, index: int) -> "Sample":
        return replace(self, y=(self.y == index).astype(np.int64), classes=[False, True])


@dataclass(frozen=True)
class Run:
    """The choices that all algorithms share, and the means for one fit."""

    seed: int = 0
    threads: int = 1
    multiclass: Multiclass | None = None
    normalize: Normalize = "softmax"
    reference_levels: dict[str, int] = field(default_factory=dict)
    is_final: bool = True
    """Whether this fit is the one to be served, and so worth describing."""
    report: Callable[[float], None] = lambda _: None
    """Takes the share of the fit that is done."""
    announce: Callable[[dict[str, Any]], None] = lambda _: None
    """Takes the best of a search so far."""
    deadline: float = inf
    """On the monotonic clock, when a fit that improves in steps settles for what it has."""

    @property
    def is_late(self) -> bool:
        return monotonic() > self.deadline

    def part(self, start: float, end: float) -> "Run":
        return replace(self, report=lambda done: self.report(start + done * (end - start)))


@dataclass(frozen=True)
class Fold(Generic[Encoding]):
    train: Sample
    features: Encoding
    test: Sample


@dataclass
class Fit:
    scorers: list[Scorer]
    link: Link
    estimate: Callable[[Array], Array]
    """The fitted estimator's own scores for encoded rows, which the scorers must reproduce."""
    params: dict[str, Any]
    """The parameters that the fit chose."""
    warnings: list[str] = field(default_factory=list)
    insight: Insight = field(default_factory=Insight)
    input_means: Array | None = None
    """For a linear scorer, the weighted mean of each encoded column."""


def loss_curve(
    losses: Sequence[float], held_out: Sequence[float] | None = None, *, first: int = 0
) -> list[LossPoint]:
    """Return the losses by epoch: all of the first 500, and at most 500 of the rest."""
    later = np.linspace(500, len(losses) - 1, 500).astype(int).tolist() if len(losses) > 500 else []
    return [
        LossPoint(
            epoch=first + at,
            loss=finite(losses[at]),
            validation_loss=finite(held_out[at]) if held_out else None,
        )
        for at in sorted({*range(min(500, len(losses))), *later})
    ]


def mean_and_scale(values: Array, weight: Array) -> tuple[float, float]:
    """Return the weighted mean and standard deviation; the latter is 1 for a constant."""
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 1.0
    share = weight / weight.sum()
    mean = share @ values
    # Dividing first keeps the squares of very large and very small numbers in range.
    return float(mean), float((high - low) * np.sqrt(share @ ((values - mean) / (high - low)) ** 2))
