"""What plots are drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

import numpy as np

from fitserve.evaluation.labelled import Scored
from fitserve.schemas.models import Insight, LossPoint, PathPoint
from fitserve.schemas.reports import AnyReport, ClassificationReport
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category, Column, Word, spans
from fitserve.scoring.trees import Trees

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
    dots: Array | None = None
    """Some rows of the dataset, if they may be shown: the first two `numbers`, and the target."""
    shows_rows: bool = False
    """Whether single held-out rows may be drawn."""
    chosen: tuple[str, ...] = ()
    """The features to draw, in place of the most important."""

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
    def outcome(self) -> str:
        """What a prediction is."""
        if classes := self.artifact.classes:
            return f"probability of {short(classes[1])}" if len(classes) == 2 else "probability"
        return self.target_name + " per unit of exposure" * bool(self.artifact.exposure)

    @property
    def has_trees(self) -> bool:
        return isinstance(self.artifact.targets[self.target].members[0].scorers[0], Trees)

    @property
    def loss_curves(self) -> dict[str, list[LossPoint]]:
        return {name: one.loss_curve for name, one in self.insights.items() if one.loss_curve}

    @property
    def paths(self) -> dict[str, list[PathPoint]]:
        return {name: one.path for name, one in self.insights.items() if one.path}

    def predict(self, X: Array) -> Array:
        return self.artifact.predict(X).clip(-LARGEST_PLOTTED, LARGEST_PLOTTED)

    def curve_classes(self) -> list[int]:
        """Return the positive class, or of many classes those with held-out rows."""
        if not (self.artifact.classes and self.held_out):
            return []
        counts = np.bincount(self.held_out.actual, minlength=len(self.artifact.classes))
        order = range(len(counts)) if len(counts) > 2 else [1]
        return [index for index in order if 0 < counts[index] < len(self.held_out.actual)]

    def movable_features(self) -> list[int]:
        """Return the places of features with levels or a range, the most important first."""
        features, found = self.artifact.features, spans(self.artifact.features)
        ranked = (self.validation and self.validation.importance) or []
        names = self.chosen or dict.fromkeys([*(one.feature for one in ranked), *found])
        places = [found[name].start for name in names]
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
    text = str(label)
    if len(text) > most:
        # Long names often differ only at their ends.
        tail = most // 3
        text = f"{text[: most - tail - 1]}\N{HORIZONTAL ELLIPSIS}{text[-tail:]}"
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    # Matplotlib leaves a label out of the legend if it starts with an underscore.
    return f" {text}" if text.startswith("_") else text


def short_all(labels: Sequence[object], most: int) -> list[str]:
    """Shorten labels that stand together, first by the words with which they all start."""
    texts = list(map(str, labels))
    start = commonprefix(texts).rfind(" ") + 1  # noqa: RUF071
    if start and len(texts) > 1 and max(map(len, texts)) > most:
        texts = [f"\N{HORIZONTAL ELLIPSIS}{text[start:]}" for text in texts]
    return [short(text, most) for text in texts]


def compact(number: float, digits: int = 4) -> str:
    """Write 250000 as 250k, and leave a year as it is."""
    for least, unit, letter in ((1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if least <= abs(number) < 1e12:
            return f"{number / unit:.{digits}g}{letter}"
    return f"{number:.{digits}g}"
