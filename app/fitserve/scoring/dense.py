"""The three scorers that are matrix products: linear, kernel and network."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from fitserve.scoring.arrays import Array, Part, kernel, reads, writes

KernelName = Literal["rbf", "laplace", "poly", "sigmoid"]
Activation = Literal["relu", "tanh", "logistic"]

# Each works in place.
ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": lambda values: np.maximum(values, 0, out=values),
    "tanh": lambda values: np.tanh(values, out=values),
    "logistic": lambda values: expit(values, out=values),
}


class Linear(Part):
    weights: np.ndarray
    """(n_inputs, n_scores)"""
    bias: np.ndarray

    @property
    def width(self) -> int:
        """The most numbers that scoring one row holds at once."""
        return len(self.bias)

    @property
    def cost(self) -> int:
        """Roughly, the multiplications that one row takes."""
        return self.weights.size

    def score(self, Z: Array, floor: float = -np.inf) -> Array:
        scores = Z.dot(self.weights)
        _add_bias(self.bias, floor, scores)
        return scores


class Kernel(Part):
    """A linear function of each row's similarity to the support rows.

    `laplace` is exp(-sqrt(gamma |z - s|^2 + constant)). Without the constant, the root would
    magnify the rounding of a distance near 0.
    """

    function: KernelName
    gamma: float
    degree: int
    constant: float
    support: np.ndarray
    head: Linear
    stretch: np.ndarray | None = None
    """What each column of a row is multiplied by, as the support rows have been."""

    @property
    def width(self) -> int:
        return max(len(self.support), self.head.width)

    @property
    def cost(self) -> int:
        return self.support.size + 30 * len(self.support) + self.head.cost

    def score(self, Z: Array) -> Array:
        return self.head.score(self.similarities(Z))

    def similarities(self, Z: Array) -> Array:
        Z = Z if self.stretch is None else Z * self.stretch
        if not self.is_radial:
            return self.activate(self.inner.score(Z))
        ends = np.ones((len(Z), 2))
        ends[:, 1] = np.vecdot(Z, Z)
        return self.activate(np.concatenate((Z, ends), axis=1).dot(self._expansion))

    def activate(self, arguments: Array) -> Array:
        """Turn -gamma |z - s|^2, or else gamma z.s + constant, into similarities, in place."""
        if self.function == "poly":
            return np.power(arguments, self.degree, out=arguments)
        if self.function == "laplace":
            _take_roots(self.constant, arguments)
        return (np.exp if self.is_radial else np.tanh)(arguments, out=arguments)

    @cached_property
    def is_radial(self) -> bool:
        return self.function in ("rbf", "laplace")

    @cached_property
    def inner(self) -> Linear:
        """What `activate` takes of a stretched row z, but for a radial kernel's -gamma |z|^2."""
        if self.is_radial:
            return Linear(self._expansion[:-2], self._expansion[-2])
        weights = np.ascontiguousarray(self.gamma * self.support.T)
        return Linear(weights, np.full(len(self.support), self.constant))

    @cached_property
    def _expansion(self) -> Array:
        """The matrix that takes a row (z, 1, |z|^2) to -gamma |z - s|^2 for each support row s."""
        norms = np.vecdot(self.support, self.support)
        rows = np.vstack([2 * self.support.T, -norms, -np.ones_like(norms)])
        return np.ascontiguousarray(self.gamma * rows)


class Network(Part):
    layers: list[Linear]
    activation: Activation

    @property
    def width(self) -> int:
        return max(layer.width for layer in self.layers)

    @property
    def cost(self) -> int:
        return sum(layer.cost for layer in self.layers)

    def score(self, Z: Array) -> Array:
        for layer in self.layers[:-1]:
            is_relu = self.activation == "relu"
            Z = layer.score(Z, 0.0) if is_relu else ACTIVATIONS[self.activation](layer.score(Z))
        return self.layers[-1].score(Z)

    def score_from(self, first: Array) -> Array:
        """Go on from the first layer's scores, which are overwritten."""
        if len(self.layers) == 1:
            return first
        return Network(self.layers[1:], self.activation).score(ACTIVATIONS[self.activation](first))


@kernel(reads("float64"), "float64", writes("float64", 2))
def _add_bias(bias: Array, floor: float, scores: Array) -> None:
    for row in range(len(scores)):
        for place in range(len(bias)):
            score = scores[row, place] + bias[place]
            scores[row, place] = floor if score < floor else score


@kernel("float64", writes("float64", 2))
def _take_roots(constant: float, exponents: Array) -> None:
    for row in range(len(exponents)):
        for place in range(exponents.shape[1]):
            exponents[row, place] = -np.sqrt(abs(constant - exponents[row, place]))
