"""Intervals and sets of classes, by conformal prediction on held-out errors."""

import math

import numpy as np

from fitserve.errors import InvalidRequest
from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.member import Member, average

MOST_STRATA = 10
_SIDES = np.array([-1.0, 1.0])


class Stratum(Part):
    """The held-out rows of a run of exposures, from `least` to the next stratum's."""

    least: float
    scores: np.ndarray
    rows: int


class Conformal(Part):
    scores: np.ndarray
    """Held-out rows' scores in order, or evenly spaced ones among them: sizes of errors over
    their scale, or 1 minus the probability of the actual class."""
    rows: int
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
        quantile = self._quantile(coverage)
        if exposure is not None:
            own = [
                _quantile(one, coverage) if _supports(one, coverage) else quantile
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
        least = 1 - self._quantile(coverage) - 1e-12
        return probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=least)

    def _quantile(self, coverage: float) -> float:
        if not _supports(self, coverage):
            raise InvalidRequest(
                f"This version was validated on {self.rows:,} rows, too few for an `interval` of "
                f"{coverage:g}. The most they support is {self.rows / (self.rows + 1):.4f}."
            )
        return _quantile(self, coverage)


def _supports(part: Conformal | Stratum, coverage: float) -> bool:
    return coverage <= part.rows / (part.rows + 1) + 1e-12


def _quantile(part: Conformal | Stratum, coverage: float) -> float:
    # The guarantee holds on average over calibration sets. A quarter of a standard error
    # more makes it hold for most single ones.
    wary = coverage + 0.25 * math.sqrt(coverage * (1 - coverage) / part.rows)
    most = part.rows / (part.rows + 1)
    return part.scores[math.ceil(min(1, wary / most) * len(part.scores)) - 1]
