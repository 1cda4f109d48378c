"""What plots are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitserve.evaluation.labelled import Scored
from fitserve.schemas.models import Insight, LossPoint, PathPoint
from fitserve.schemas.reports import AnyReport, ClassificationReport
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category, Column, Word, spans

# Matplotlib overflows on an axis that nears the largest float.
LARGEST_PLOTTED = 1e300


@dataclass(frozen=True)
class Material:
    artifact: Artifact
    target: int
    insights: dict[str, Insight]
    """By class under one-vs-rest, and otherwise one with an empty name."""
    validation: AnyReport | None
    load_held_out: Callable[[], Scored | None]
    training_rows: Callable[[], tuple[Array, Array] | None]
    """Returns some inputs and targets, if they may be shown."""

    @cached_property
    def held_out(self) -> Scored | None:
        return self.load_held_out()

    @property
    def classification(self) -> ClassificationReport | None:
        return self.validation if isinstance(self.validation, ClassificationReport) else None

    @property
    def target_name(self) -> str:
        return short(self.artifact.targets[self.target].column.name)

    @property
    def loss_curves(self) -> dict[str, list[LossPoint]]:
        return {name: one.loss_curve for name, one in self.insights.items() if one.loss_curve}

    @property
    def paths(self) -> dict[str, list[PathPoint]]:
        return {name: one.path for name, one in self.insights.items() if one.path}

    def predict(self, X: Array) -> Array:
        return self.artifact.predict(X).clip(-LARGEST_PLOTTED, LARGEST_PLOTTED)

    def curve_classes(self) -> list[int]:
        """Return the positive class, or of many those with held-out rows, the commonest first."""
        if not (self.artifact.classes and self.held_out):
            return []
        counts = np.bincount(self.held_out.actual, minlength=len(self.artifact.classes))
        order = np.argsort(-counts, kind="stable").tolist() if len(counts) > 2 else [1]
        return [index for index in order if 0 < counts[index] < len(self.held_out.actual)]

    def movable_features(self) -> list[int]:
        """Return the places of features with levels or a range, the most important first."""
        features, found = self.artifact.features, spans(self.artifact.features)
        ranked = self.validation and self.validation.importance
        places = [
            found[name].start for name in ([one.feature for one in ranked] if ranked else found)
        ]
        return [place for place in places if _can_move(features[place])]

    def numbers(self) -> list[int]:
        features = self.artifact.features
        return [at for at in self.movable_features() if not isinstance(features[at], Category)]


def _can_move(column: Column) -> bool:
    if isinstance(column, Category):
        return bool(column.levels)
    return not isinstance(column, Word) and column.low != column.high


def short(label: object, most: int = 28) -> str:
    """Return a user's text fit for a plot: short, and without characters that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label)[: most + 1])
    # Matplotlib leaves a label out of the legend if it starts with an underscore.
    text = f" {text}" if text.startswith("_") else text
    return text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"
