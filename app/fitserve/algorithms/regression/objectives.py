"""The losses of the linear families: half the weighted mean deviance, without a penalty."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg, sparse, special

from fitserve.algorithms.regression.matrices import Matrix, blocks, dense, gram
from fitserve.evaluation.deviance import Distribution
from fitserve.schemas.params import LinkName
from fitserve.scoring.arrays import Array
from fitserve.scoring.links import INVERSES, softmax

_EPSILON = float(np.finfo(float).eps)
_MOST_DRAWN = 4_000_000

# Each link, and the slope of its inverse given the score and the mean.
_LINKS: dict[LinkName, tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]] = {
    "identity": (lambda mu: mu, lambda eta, mu: np.ones_like(mu)),
    "log": (np.log, lambda eta, mu: mu),
    "inverse": (np.reciprocal, lambda eta, mu: -(mu**2)),
    "inverse_squared": (lambda mu: mu**-2.0, lambda eta, mu: -(mu**3) / 2),
    "sqrt": (np.sqrt, lambda eta, mu: 2 * eta),
    "logit": (special.logit, lambda eta, mu: mu * (1 - mu)),
    "probit": (
        special.ndtri,
        lambda eta, mu: np.maximum(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi), _EPSILON),
    ),
    "cloglog": (lambda mu: np.log(-np.log1p(-mu)), lambda eta, mu: (mu - 1) * np.log1p(-mu)),
}


class Objective(Protocol):
    is_penalised: Array
    """By parameter."""
    can_separate: bool
    """Whether the loss can fall for ever as coefficients grow."""

    def start(self) -> Array:
        """Return the parameters of a model that ignores the features."""

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        """Return the loss, which is NaN where `theta` is not allowed, and its gradient."""

    def hessian(self, theta: Array) -> Array:
        """Return the loss's second derivatives, or their expectation."""


class GlmObjective:
    def __init__(
        self,
        X: Matrix,
        y: Array,
        weight: Array,
        offset: Array | None,
        distribution: Distribution,
        link: LinkName,
        *,
        intercept: bool = True,
    ) -> None:
        self.X, self.y, self.offset = X, y.astype(float, copy=False), offset
        self.share = weight / weight.sum()
        self.distribution, self.link = distribution, link
        self.is_penalised = np.arange(X.shape[1]) >= intercept
        self.can_separate = link != "identity" and bool((y == 0).any())
        self._intercept = intercept
        self._is_least_squares = (distribution.family, link) == ("gaussian", "identity")
        self._last: tuple[Array, Array, Array] | None = None
        self._evaluated: tuple[Array, tuple[float, Array]] | None = None

    @np.errstate(all="ignore")
    def start(self) -> Array:
        mean = self.share @ self.y
        if self.distribution.family != "gaussian":
            mean = np.clip(
                mean, 1e-10, 1 - 1e-10 if self.distribution.family == "binomial" else None
            )
        score = _LINKS[self.link][0](np.array(mean)) - (0 if self.offset is None else self.offset)
        theta = np.zeros(self.X.shape[1])
        if self._intercept:
            theta[0] = (self.share * score).sum()
        elif not self._is_least_squares:
            target = np.nan_to_num(self.X.T @ (self.share * score))
            theta = linalg.lstsq(gram(self.X, self.share), target)[0]
        return theta

    @np.errstate(all="ignore")
    def means(self, theta: Array) -> tuple[Array, Array]:
        """Return each row's mean, and its slope against the score."""
        if self._last is None or not np.array_equal(theta, self._last[0]):
            eta = self.X @ theta if self.offset is None else self.X @ theta + self.offset
            mu = INVERSES[self.link](eta)
            if self.distribution.family == "binomial":
                mu = mu.clip(_EPSILON, 1 - _EPSILON)
            elif self.link == "log":
                mu = mu.clip(1e-100)
            self._last = theta.copy(), mu, _LINKS[self.link][1](eta, mu)
        return self._last[1:]

    @np.errstate(all="ignore")
    def evaluate(self, theta: Array) -> tuple[float, Array]:
        mu, slope = self.means(theta)
        if self._evaluated and self._evaluated[0] is mu:
            return self._evaluated[1]
        pull = self.share * (mu - self.y) * (slope / self.distribution.variance(mu))
        loss = self.share @ self.distribution.deviance(self.y, mu) / 2
        self._evaluated = mu, (loss, self.X.T @ pull)
        return self._evaluated[1]

    def curvature(self, theta: Array) -> Array:
        """Return each row's share of the expected information."""
        mu, slope = self.means(theta)
        return self.share * slope * (slope / self.distribution.variance(mu))

    def hessian(self, theta: Array) -> Array:
        return self.plain_gram if self._is_least_squares else gram(self.X, self.curvature(theta))

    @cached_property
    def plain_gram(self) -> Array:
        return gram(self.X, self.share)


class SoftmaxObjective:
    """Parameters run class by class. With `baseline`, the first class has none: its score is 0."""

    can_separate = True

    def __init__(
        self, X: Matrix, y: Array, weight: Array, n_classes: int, *, baseline: bool, intercept: bool
    ) -> None:
        self.X, self.y = X, y
        self.share = weight / weight.sum()
        self._n_classes, self._first, self._intercept = n_classes, int(baseline), intercept
        self.has_baseline = baseline
        self.is_penalised = np.tile(np.arange(X.shape[1]) >= intercept, n_classes - baseline)

    def weights(self, theta: Array) -> Array:
        """Return the (n_columns, n_classes) coefficients."""
        weights = np.zeros((self.X.shape[1], self._n_classes))
        weights[:, self._first :] = theta.reshape(-1, self.X.shape[1]).T
        return weights

    def start(self) -> Array:
        theta = np.zeros(len(self.is_penalised))
        if self._intercept:
            scores = np.log(np.bincount(self.y, self.share, self._n_classes))
            theta[~self.is_penalised] = (scores - (scores[0] if self._first else scores.mean()))[
                self._first :
            ]
        return theta

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        weights = self.weights(theta)
        loss, gradient = 0.0, np.zeros_like(weights)
        for rows in blocks(len(self.y), self._n_classes):
            X, share = self.X[rows], self.share[rows]
            errors = softmax(X @ weights)
            own = np.arange(len(errors)), self.y[rows]
            loss -= share @ np.log(errors[own].clip(1e-300))
            errors[own] -= 1
            gradient += X.T @ (errors * share[:, None])
        return loss, gradient[:, self._first :].T.ravel()

    def hessian(self, theta: Array) -> Array:
        weights, width = self.weights(theta), self.X.shape[1]
        hessian = np.zeros((len(theta), len(theta)))
        own = np.zeros((len(theta), width))
        for rows in blocks(len(self.y), len(theta)):
            X = dense(self.X[rows]) * np.sqrt(self.share[rows])[:, None]
            probabilities = softmax(self.X[rows] @ weights)[:, self._first :]
            spread = (probabilities[:, :, None] * X[:, None, :]).reshape(len(X), -1)
            hessian -= spread.T @ spread
            own += spread.T @ X
        for start in range(0, len(theta), width):
            hessian[start : start + width, start : start + width] += own[start : start + width]
        if not self._first:
            # Moving every intercept alike changes nothing. Curvature that way keeps them still.
            hessian += np.outer(~self.is_penalised, ~self.is_penalised) / self._n_classes**2
        return hessian

    def class_curvatures(self, theta: Array) -> Array:
        """Estimate the Hessian's diagonal blocks, from a draw of likely classes for each row."""
        weights, random = self.weights(theta), np.random.default_rng(0)
        parts = []
        for rows in blocks(len(self.y), self._n_classes):
            p = softmax(self.X[rows] @ weights)[:, self._first :]
            chances = np.minimum(1, _MOST_DRAWN / len(self.y) * p)
            at = np.nonzero(random.random(p.shape) < chances)
            values = self.share[rows][at[0]] * p[at] * (1 - p[at]) / chances[at]
            parts.append(sparse.csr_array((values, at), shape=p.shape))
        drawn = sparse.vstack(parts).tocsc()
        runs = map(slice, drawn.indptr, drawn.indptr[1:])
        return np.array([gram(self.X[drawn.indices[run]], drawn.data[run]) for run in runs])
