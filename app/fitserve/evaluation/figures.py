"""Weighted means over rows, with 95% intervals from the rows' own scatter."""

import math
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import numpy as np
from scipy.special import stdtrit

from fitserve.scoring.arrays import Array

Interval = tuple[float, float]


@dataclass(frozen=True)
class Weighting:
    weights: Array
    clusters: Array | None = None
    """Whole numbers from 0 that say which rows vary together. Without them, weights are counts."""

    def mean(self, values: Array) -> float:
        return float(self.weights @ values / self.weights.sum())

    def take(self, rows: Array) -> "Weighting":
        return Weighting(self.weights[rows], None if self.clusters is None else self.clusters[rows])

    @property
    def size(self) -> float:
        """The number of independent rows."""
        if self.clusters is None:
            return float(self.weights.sum())
        return float(np.count_nonzero(np.bincount(self.clusters)))

    def margin(self, influence: Array) -> float:
        """Return half the width of the interval for the mean of these values."""
        size, total = self.size, self.weights.sum()
        if size <= 1:
            return math.nan
        centred = influence - self.mean(influence)
        if self.clusters is None:
            scatter = self.weights @ centred**2
        else:
            scatter = (np.bincount(self.clusters, self.weights * centred) ** 2).sum()
        return float(stdtrit(size - 1, 0.975) * np.sqrt(scatter * size / (size - 1)) / total)


@dataclass
class Figures:
    """Collects the headline figures of a report."""

    weighting: Weighting
    values: dict[str, float | None] = field(default_factory=dict)
    confidence: dict[str, Interval | None] = field(default_factory=dict)
    baseline: dict[str, float | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    influence: dict[str, Array] = field(default_factory=dict)
    """By figure, each row's pull on it, from which paired differences get their intervals."""

    def add(self, name: str, value: float, interval: Interval, baseline: float) -> None:
        self.values[name] = finite(value)
        self.confidence[name] = interval if all(map(math.isfinite, interval)) else None
        self.baseline[name] = finite(baseline)

    def add_loss(self, name: str, losses: Array, baseline: float) -> None:
        """Add a mean loss. Losses are skewed, so its interval is symmetric on the log scale."""
        mean = self.weighting.mean(losses)
        if not math.isfinite(mean):
            return self.undefined(name, "some values are too large, or outside its range")
        self.influence[name] = losses
        spread = np.exp(self.weighting.margin(losses / mean)) if mean > 0 else 1.0
        return self.add(name, mean, (mean / spread, mean * spread), baseline)

    def add_share(
        self, name: str, share: float, influence: Array, baseline: float, rows: float
    ) -> None:
        """Add a figure between 0 and 1, with Wilson's interval.

        Its number of trials follows from the figure's scatter, or is `rows` where there is none.
        """
        self.influence[name] = influence
        share, z = min(share, 1.0), 1.96
        margin = self.weighting.margin(influence)
        trials = share * (1 - share) * (z / margin) ** 2 if margin > 1e-12 else rows
        pull = z**2 / max(trials, 1e-12)
        half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        low, high = ((share + pull / 2 + side) / (1 + pull) for side in (-half, half))
        self.add(name, share, (max(0, min(low, share)), min(1, max(high, share))), baseline)

    def undefined(self, name: str, reason: str) -> None:
        self.add(name, math.nan, (math.nan, math.nan), math.nan)
        self.warnings.append(f"`{name}` is undefined, because {reason}.")

    def differ_from(self, other: "Figures", name: str) -> tuple[float, float | None] | None:
        """Return a figure minus another's on the same rows, and half its interval's width."""
        if (own := self.values.get(name)) is None or (theirs := other.values.get(name)) is None:
            return None
        pulls = self.influence[name] - other.influence[name]
        return own - theirs, finite(self.weighting.margin(pulls))

    def fields(self) -> dict[str, Any]:
        return self.values | {
            "rows": len(self.weighting.weights),
            "confidence": self.confidence,
            "baseline": self.baseline,
            "warnings": self.warnings,
        }


def finite(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None
