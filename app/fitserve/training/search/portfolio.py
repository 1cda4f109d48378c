"""What a search tries: a fixed portfolio, the cheapest and likeliest first, and then variations."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.training.search.trials import Candidate

_USUAL = ["boosting", "neural_net", "kernel_ridge", "forest", "linear", "logistic", "glm"]
_MANY_CLASSES, _MOST_LASSO_CLASSES = 100, 5
_ROUNDS_TIMES_RATE = 25
_TRIES, _SHARE_CHANGED = 60, 0.45


@dataclass(frozen=True)
class Shape:
    """What the choice of candidates may know of the job."""

    rows: int
    features: int
    scores: int
    folds: int
    has_classes: bool
    log_family: dict[str, Any] | None
    """For a skewed target that is never negative, the family to fit it by under a log link."""
    has_offset: bool
    seconds: float
    """The time that one candidate should take at the most."""

    def admits(self, algorithm: str) -> bool:
        spec = ALGORITHMS[algorithm]
        task = "classification" if self.has_classes else "regression"
        is_suited = spec.params().task in (None, task) or algorithm == "glm"
        return is_suited and (spec.takes_offset or not self.has_offset)

    def affords(self, candidate: Candidate) -> bool:
        """Whether a fit that cannot settle for less is likely to end in time on one core."""
        rows, fits = candidate.rows or self.rows, self.folds + (self.folds > 1)
        if candidate.algorithm == "kernel_ridge":
            return fits * (1 + self.has_classes) * rows**3 / 1e11 < self.seconds and rows <= 10_000
        if candidate.algorithm == "forest":
            return fits * rows * self.features * (4 + self.scores) * 1e-6 < self.seconds
        return True

    def learning_rate(self, rows: int | None, seconds: float, least: float) -> float:
        """Return the lowest rate at which boosting should converge in time."""
        round_seconds = (
            (self.folds + (self.folds > 1))
            * self.scores
            * (2.5e-9 * (rows or self.rows) + 4e-6)
            * self.features
        )
        return round(float(np.clip(_ROUNDS_TIMES_RATE * round_seconds / seconds, least, 0.3)), 3)


def portfolio(shape: Shape, algorithms: list[str] | None) -> list[Candidate]:
    leaf = int(np.clip(shape.rows // 100, 2, 20))
    small = {"max_leaves": 6, "max_features": 0.4, "subsample": 0.7, "levels": "ordered"}
    smooth = {
        "max_leaves": 48,
        "max_features": 0.7,
        "splits": "random",
        "min_samples_leaf": leaf // 2,
    }
    deep = {"max_leaves": 64, "max_features": 0.5, "subsample": 0.8, "min_samples_leaf": leaf}
    trees = {"splits": "random", "max_features": 0.5, "min_samples_leaf": shape.rows // 3000 + 1}
    knots = int(np.clip(shape.rows**0.5 / 3, 4, 48))
    family = shape.log_family or {}
    # With few rows for each feature, it pays to suppose that most features do nothing.
    is_wide = shape.features > max(30, shape.rows / 20) and shape.scores <= _MOST_LASSO_CLASSES
    listed: list[tuple[str, dict[str, Any]]] = [
        ("boosting", {"max_leaves": 16, "max_features": 0.5, "min_samples_leaf": leaf}),
        ("logistic", {}),
        ("linear", {"penalty": "ridge"}),
        *[(name, {"penalty": "lasso"}) for name in ("logistic", "linear") if is_wide],
        *[("glm", {"penalty": "ridge"} | family)] * bool(family),
        ("neural_net", {"hidden": [128, 64], "knots": knots, "dropout": 0.1}),
        ("kernel_ridge", {}),
        ("boosting", deep),
        ("forest", trees),
        ("boosting", smooth | family),
        ("neural_net", {"hidden": [256, 128], "dropout": 0.1}),
        ("boosting", small | family | {"min_samples_leaf": leaf}),
        ("kernel_ridge", {"kernel": "rbf"}),
        ("neural_net", {"hidden": [], "knots": 8}),
        ("forest", {"max_features": 0.33, "min_samples_leaf": max(3, shape.rows // 1000)}),
    ]
    usual = _USUAL if shape.scores <= _MANY_CLASSES else ["neural_net"]
    allowed = [name for name in algorithms or usual if shape.admits(name)]
    listed = [(name, params) for name, params in listed if name in allowed]
    # An algorithm that was asked for gets its turn, whether or not the portfolio has it.
    for name in allowed if algorithms else []:
        if name not in dict(listed):
            listed.append(
                (name, {"family": "binomial"} if name == "glm" and shape.has_classes else {})
            )
    return [Candidate(name, params) for name, params in listed]


def variations(
    base: Candidate, fixed: dict[str, Any], random: np.random.Generator
) -> Iterator[Candidate]:
    """Yield valid candidates that differ from this one in what is not fixed, at first little."""
    whole = ALGORITHMS[base.algorithm].params.space
    space = {name: values for name, values in whole.items() if name not in fixed}
    for turn in range(_TRIES):
        share = _SHARE_CHANGED + (1 - _SHARE_CHANGED) * turn / _TRIES
        changes = {
            name: values[random.integers(len(values))]
            for name, values in space.items()
            if random.random() < share
        }
        candidate = Candidate(base.algorithm, base.params | changes)
        with suppress(ValueError):
            if candidate.checked.model_dump() != base.checked.model_dump():
                yield candidate
