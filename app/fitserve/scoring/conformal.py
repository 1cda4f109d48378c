"""Intervals and sets of classes, by conformal prediction on held-out errors."""

import math

import numpy as np

from fitserve.errors import InvalidRequest
from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.member import Member, average

MOST_STRATA = 10
_SIDES = np.array([-1.0, 1.0])


class Scores(Part):
    scores: np.ndarray
    """Held-out rows' scores in order, or evenly spaced ones among them: sizes of errors over
    their scale, or 1 minus the probability of the actual class."""
    rows: int

    def supports(self, coverage: float) -> bool:
        return coverage <= self.rows / (self.rows + 1) + 1e-12

    def quantile(self, coverage: float) -> float:
        most = self.rows / (self.rows + 1)
        if not self.supports(coverage):
            raise InvalidRequest(
                f"This version was validated on {self.rows:,} rows, too few for an `interval` of "
                f"{coverage:g}. The most they support is {most:.4f}."
            )
        # The guarantee holds on average over calibration sets. A quarter of a standard error
        # more makes it hold for most single ones.
        wary = coverage + 0.25 * math.sqrt(coverage * (1 - coverage) / self.rows)
        return self.scores[math.ceil(min(1, wary / most) * len(self.scores)) - 1]


class Stratum(Scores):
    """Those of a run of exposures, from `least` to the next stratum's."""

    least: float


class Conformal(Scores):
    scale: list[Member] = []
    """Predicts the size of the error from the features and, after them, the prediction."""
    low: float | None = None
    high: float | None = None
    """The target's bounds, where it has them."""
    strata: list[Stratum] = []
    """Errors change their shape with the exposure, so each run of it has a quantile of its own."""

    def intervals(
        self, features: Array, predictions: Array, coverage: float, exposure: Array | None
    ) -> Array:
        """Return (n_rows, 2) ends, equally far from the prediction but for the target's bounds."""
        if self.scale:
            spread = average(self.scale, np.concatenate((features, predictions[:, None]), axis=1))
        else:
            spread = np.ones((len(features), 1))
        quantile = self.quantile(coverage)
        if exposure is not None:
            own = [
                one.quantile(coverage) if one.supports(coverage) else quantile
                for one in self.strata
            ]
            places = np.searchsorted([one.least for one in self.strata[1:]], exposure, "right")
            # A total over an exposure scatters as a sum of that many units does.
            spread = spread * (np.sqrt(exposure) * np.take(own or [quantile], places))[:, None]
        else:
            spread = spread * quantile
        ends = predictions[:, None] + spread * _SIDES
        return ends.clip(self.low, self.high)

    def sets(self, probabilities: Array, coverage: float) -> Array:
        """Return which classes each row's set holds. The most probable one is always there."""
        least = 1 - self.quantile(coverage) - 1e-12
        return probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=least)
