"""From scores to means or class probabilities."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import special

from fitserve.schemas.params import LinkName
from fitserve.scoring.arrays import Array, Part, kernel, reads, writes

INVERSES: dict[LinkName, Callable[[Array], Array]] = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": np.reciprocal,
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 100))),
}


class Mean(Part):
    """One score, and the expected target."""

    function: LinkName = "identity"
    ceiling: float | None = None

    def apply(self, scores: Array) -> Array:
        means = INVERSES[self.function](scores)
        return means if self.ceiling is None else np.minimum(means, self.ceiling)


class Binary(Part):
    """One score, for the last of two classes."""

    function: LinkName = "logit"

    def apply(self, scores: Array) -> Array:
        probabilities = np.empty((len(scores), 2))
        is_logit = self.function == "logit"
        _pair(
            np.exp(scores) if is_logit else INVERSES[self.function](scores), is_logit, probabilities
        )
        return probabilities


class Softmax(Part):
    """A score for each class."""

    def apply(self, scores: Array) -> Array:
        return softmax(scores)


class Shares(Part):
    """Scores that are shares of each class already. What they leave of 1 follows the prior."""

    prior: np.ndarray

    def apply(self, scores: Array) -> Array:
        return scores + (1.0 - scores.sum(axis=1, keepdims=True)) * self.prior


class OneVsRest(Part):
    """For each class, the score of its own two-class model."""

    function: LinkName
    normalize: Literal["softmax", "sum"]

    def apply(self, scores: Array) -> Array:
        if self.function != "logit":
            scores = special.logit(INVERSES[self.function](scores).clip(1e-15, 1 - 1e-15))
        return softmax(scores if self.normalize == "softmax" else special.log_expit(scores))


class Cumulative(Part):
    """One score for ordered classes: link(P(class <= j)) = thresholds[j] - score."""

    function: LinkName
    thresholds: np.ndarray

    def apply(self, scores: Array) -> Array:
        up_to = INVERSES[self.function](self.thresholds - scores)
        probabilities = np.concatenate((up_to, np.ones_like(scores)), axis=1)
        probabilities[:, 1:] -= up_to
        return probabilities


Link = Mean | Binary | Softmax | Shares | OneVsRest | Cumulative


def softmax(scores: Array) -> Array:
    powers = np.empty(scores.shape)
    _shift(np.ascontiguousarray(scores, dtype=np.float64), powers)
    np.exp(powers, out=powers)
    _normalize(powers)
    return powers


@kernel(reads("float64", 2), "boolean", writes("float64", 2))
def _pair(positive: Array, are_odds: bool, probabilities: Array) -> None:
    for row in range(len(positive)):
        p = 1.0 / (1.0 + 1.0 / positive[row, 0]) if are_odds else positive[row, 0]
        probabilities[row, 0], probabilities[row, 1] = 1.0 - p, p


@kernel(reads("float64", 2), writes("float64", 2))
def _shift(scores: Array, shifted: Array) -> None:
    """Take each row's maximum from it: exp overflows above about 709."""
    for row in range(len(scores)):
        peak = scores[row, 0]
        for place in range(scores.shape[1]):
            peak = scores[row, place] if scores[row, place] > peak else peak
        for place in range(scores.shape[1]):
            shifted[row, place] = scores[row, place] - peak


@kernel(writes("float64", 2), fastmath={"reassoc"})
def _normalize(powers: Array) -> None:
    for row in range(len(powers)):
        total = 0.0
        for place in range(powers.shape[1]):
            total += powers[row, place]
        for place in range(powers.shape[1]):
            powers[row, place] /= total
