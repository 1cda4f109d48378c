"""The loss of ordinal regression: link(P(y <= j)) = threshold_j - x.b."""

import numpy as np
from scipy import sparse, special

from fitserve.algorithms.regression.matrices import Matrix, dense, gram
from fitserve.schemas.params import LinkName
from fitserve.scoring.arrays import Array
from fitserve.scoring.links import INVERSES


class CumulativeObjective:
    """The parameters are the thresholds, then the coefficients."""

    can_separate = True

    def __init__(
        self,
        X: Matrix,
        y: Array,
        weight: Array,
        offset: Array | None,
        n_classes: int,
        link: LinkName,
    ) -> None:
        self.X, self.y, self.link = X, y, link
        self.share = weight / weight.sum()
        self._offset = np.zeros(len(y)) if offset is None else offset
        self._n_cuts = n_classes - 1
        self.is_penalised = np.arange(self._n_cuts + X.shape[1]) >= self._n_cuts

    def start(self) -> Array:
        up_to = np.bincount(self.y, self.share, self._n_cuts + 1).cumsum()[:-1]
        cuts = (special.logit if self.link == "logit" else special.ndtri)(up_to)
        return np.concatenate([cuts + self.share @ self._offset, np.zeros(self.X.shape[1])])

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        if (np.diff(theta[: self._n_cuts]) <= 0).any():
            return np.nan, theta
        probability, (low, high), _ = self._rows(theta)
        cuts = self._by_cut(self.share * low, -self.share * high)
        gradient = np.concatenate([cuts, self.X.T @ (self.share * (high - low))])
        return -self.share @ np.log(probability), gradient

    def hessian(self, theta: Array) -> Array:
        _, (low, high), (low_bend, high_bend) = self._rows(theta)
        # Second derivatives of a row's loss, against the two ends of its interval.
        lower = self.share * (low**2 + low_bend)
        upper = self.share * (high**2 - high_bend)
        both = -self.share * low * high
        beside = np.diag(np.bincount(self.y, both, self._n_cuts + 1)[1:-1], 1)
        cuts = np.diag(self._by_cut(lower, upper)) + beside + beside.T
        cross = -(self._sums(lower + both)[1:] + self._sums(upper + both)[:-1])
        return np.block(
            [[cuts, cross], [cross.T, gram(self.X, (lower + upper + 2 * both).clip(0))]]
        )

    def _rows(self, theta: Array) -> tuple[Array, Array, Array]:
        """Return each row's probability, and the density and its slope at both ends, over it."""
        cuts = np.concatenate([[-1e6], theta[: self._n_cuts], [1e6]])
        ends = cuts[np.stack([self.y, self.y + 1])] - (
            self.X @ theta[self._n_cuts :] + self._offset
        )
        cdf = INVERSES[self.link]
        # Both links are symmetric, and a difference of small tails keeps more digits.
        flip = np.where(ends.sum(axis=0) > 0, -1.0, 1.0)
        probability = np.abs(cdf(flip * ends[1]) - cdf(flip * ends[0])).clip(1e-150)
        if self.link == "logit":
            density, bend = cdf(ends) * cdf(-ends), -np.tanh(ends / 2)
        else:
            density, bend = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi), -ends
        return probability, density / probability, density * bend / probability

    def _by_cut(self, as_lower: Array, as_upper: Array) -> Array:
        size = self._n_cuts + 1
        return np.bincount(self.y, as_lower, size)[1:] + np.bincount(self.y, as_upper, size)[:-1]

    def _sums(self, weight: Array) -> Array:
        """Return the weighted sum of the rows of X in each class."""
        shape = self._n_cuts + 1, len(self.y)
        return dense(sparse.csr_array((weight, (self.y, np.arange(len(self.y)))), shape) @ self.X)
