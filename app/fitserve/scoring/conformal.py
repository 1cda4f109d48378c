"""Intervals and sets of classes, by conformal prediction on held-out errors."""

import math

import numpy as np

from fitserve.errors import InvalidRequest
from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.member import Member, average


class Conformal(Part):
    scores: np.ndarray
    """Held-out rows' scores in order, or evenly spaced ones among them: signed errors over their
    scale, or 1 minus the probability of the actual class."""
    rows: int
    scale: list[Member] = []
    """Predicts the size of the error from the features and, after them, the prediction."""
    low: float | None = None
    high: float | None = None
    """The target's bounds, where it has them."""

    def intervals(self, features: Array, predictions: Array, coverage: float) -> Array:
        """Return (n_rows, 2) ends. Each side misses at most half of what `coverage` leaves."""
        rank = self._rank(coverage, sides=2)
        spread = np.ones((len(features), 1))
        if self.scale:
            spread = average(self.scale, np.column_stack([features, predictions]))
        ends = predictions[:, None] + spread * self.scores[[-1 - rank, rank]]
        return ends.clip(self.low, self.high)

    def sets(self, probabilities: Array, coverage: float) -> Array:
        """Return which classes each row's set holds. The most probable one is always there."""
        least = 1 - self.scores[self._rank(coverage, sides=1)] - 1e-12
        return probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=least)

    def _rank(self, coverage: float, *, sides: int) -> int:
        def needed(share: float) -> int:
            return math.ceil((1 - (1 - share) / sides) * (self.rows + 1) - 1e-9)

        if needed(coverage) > self.rows:
            raise InvalidRequest(
                f"This version was validated on {self.rows:,} rows, too few for an `interval` of "
                f"{coverage:g}. The most they support is {max(0, 1 - sides / (self.rows + 1)):.3f}."
            )
        # The guarantee holds on average over calibration sets. Half a standard error more makes
        # it hold for most single ones.
        wary = coverage + 0.5 * math.sqrt(coverage * (1 - coverage) / self.rows)
        return math.ceil(min(needed(wary), self.rows) / self.rows * len(self.scores) - 1e-9) - 1
