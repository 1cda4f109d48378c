"""The loss of ordinal regression: link(P(y <= j)) = threshold_j - x.b."""

import numpy as np
from scipy import sparse, special

from fitserve.algorithms.regression.matrices import Matrix, blocks, dense, gram
from fitserve.schemas.params import LinkName
from fitserve.scoring.arrays import Array
from fitserve.scoring.links import INVERSES


class CumulativeObjective:
    """The parameters are the thresholds, then the coefficients of all but X's column of ones."""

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
        self.is_penalised = np.arange(self._n_cuts + X.shape[1] - 1) >= self._n_cuts
        self._last: tuple[Array, Array] | None = None

    def start(self) -> Array:
        up_to = np.bincount(self.y, self.share, self._n_cuts + 1).cumsum()[:-1]
        cuts = (special.logit if self.link == "logit" else special.ndtri)(up_to)
        return np.concatenate([cuts + self.share @ self._offset, np.zeros(self.X.shape[1] - 1)])

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        if (np.diff(theta[: self._n_cuts]) <= 0).any():
            return np.nan, theta
        loss, low, high, _, _ = self._rows(theta)
        return loss.sum(), np.append(self._by_cut(low, -high), (self.X.T @ (high - low))[1:])

    def hessian(self, theta: Array) -> Array:
        _, low, high, lower, upper = self._rows(theta)
        both = -low * high / self.share
        beside = np.diag(np.bincount(self.y, both, self._n_cuts + 1)[1:-1], 1)
        cuts = np.diag(self._by_cut(lower, upper)) + beside + beside.T
        cross = -(self._sums(lower + both)[1:, 1:] + self._sums(upper + both)[:-1, 1:])
        slopes = gram(self.X, (lower + upper + 2 * both).clip(0))[1:, 1:]
        return np.block([[cuts, cross], [cross.T, slopes]])

    def _rows(self, theta: Array) -> Array:
        """Return each row's loss, and the sizes of its derivatives at its interval's two ends.

        The five vectors are the loss, two first derivatives and two second ones, all weighted.
        """
        if self._last and np.array_equal(theta, self._last[0]):
            return self._last[1]
        found = self._last[1] if self._last else np.empty((5, len(self.y)))
        self._last = theta.copy(), found
        cuts = np.concatenate([[-1e9], theta[: self._n_cuts], [1e9]])
        scores = self.X @ np.append(0, theta[self._n_cuts :]) + self._offset
        for rows in blocks(len(self.y), len(found)):
            ends = cuts[np.stack([self.y[rows], self.y[rows] + 1])] - scores[rows]
            # Both links are symmetric, and a difference of small tails keeps more digits.
            flip = np.where(ends.sum(axis=0) > 0, -1.0, 1.0)
            tails = INVERSES[self.link](flip * ends)
            probability = np.abs(tails[1] - tails[0]).clip(1e-150)
            if self.link == "logit":
                density, bend = tails * (1 - tails), flip * (1 - 2 * tails)
            else:
                density, bend = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi), -ends
            slopes = density / probability
            found[0, rows], found[1:3, rows] = -np.log(probability), slopes
            found[3:, rows] = slopes * (slopes + bend * [[1], [-1]])
            found[:, rows] *= self.share[rows]
        return found

    def _by_cut(self, as_lower: Array, as_upper: Array) -> Array:
        size = self._n_cuts + 1
        return np.bincount(self.y, as_lower, size)[1:] + np.bincount(self.y, as_upper, size)[:-1]

    def _sums(self, weight: Array) -> Array:
        """Return the weighted sum of the rows of X in each class."""
        shape, starts = (self._n_cuts + 1, len(self.y)), np.arange(len(self.y) + 1)
        return dense(sparse.csc_array((weight, self.y, starts), shape) @ self.X)
