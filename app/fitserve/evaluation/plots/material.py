"""What plots are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fitserve.evaluation.labelled import Scored
from fitserve.schemas.models import Insight
from fitserve.schemas.reports import AnyReport
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact

Value = TypeVar("Value")

# Matplotlib overflows on an axis that nears the largest float.
LARGEST_PLOTTED = 1e300


class NotApplicable(Exception):
    """The version lacks what a plot needs. The message says what that is."""


@dataclass(frozen=True)
class Material:
    artifact: Artifact
    target: int
    insights: dict[str, Insight]
    """By class under one-vs-rest, and otherwise one with an empty name."""
    validation: AnyReport | None
    held_out: Scored | None
    training_rows: Callable[[], tuple[Array, Array] | None]
    """Returns some inputs and targets, if the dataset still exists."""

    @property
    def report(self) -> AnyReport:
        return need(self.validation, "a validated version")

    @property
    def target_name(self) -> str:
        return short(self.artifact.targets[self.target].column.name)

    def predict(self, X: Array) -> Array:
        return self.artifact.predict(X).clip(-LARGEST_PLOTTED, LARGEST_PLOTTED)

    def ranked_features(self) -> list[int]:
        """Return the places of the features, the most important first if that is known."""
        places = {column.name: place for place, column in enumerate(self.artifact.features)}
        ranked = self.validation and self.validation.importance
        return [places[one.feature] for one in ranked] if ranked else list(places.values())


def need(value: Value | None, what: str) -> Value:
    if value is None or (isinstance(value, list | dict) and not value):
        raise NotApplicable(what)
    return value


def short(label: object, most: int = 28) -> str:
    """Return a user's text fit for a plot: short, and without characters that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    # Matplotlib leaves a label out of the legend if it starts with an underscore.
    text = f" {text}" if text.startswith("_") else text
    return text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"
