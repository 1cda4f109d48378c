"""The three scorers that are matrix products: linear, kernel and network."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from fitserve.scoring.arrays import Array, Part

KernelName = Literal["rbf", "poly", "sigmoid"]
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

    def score(self, Z: Array) -> Array:
        scores = Z.dot(self.weights)
        scores += self.bias
        return scores


class Kernel(Part):
    """A linear function of each row's similarity to the support rows."""

    function: KernelName
    gamma: float
    degree: int
    constant: float
    support: np.ndarray
    head: Linear

    @property
    def width(self) -> int:
        return max(len(self.support), self.head.width)

    @property
    def cost(self) -> int:
        return self.support.size + 30 * len(self.support) + self.head.cost

    def score(self, Z: Array) -> Array:
        return self.head.score(self.similarities(Z))

    def similarities(self, Z: Array) -> Array:
        products = Z.dot(self.support.T)
        if self.function == "rbf":
            products -= self._half_norms
            products -= 0.5 * np.einsum("ij,ij->i", Z, Z)[:, None]
            products *= 2 * self.gamma
            return np.exp(products, out=products)
        products *= self.gamma
        products += self.constant
        return products**self.degree if self.function == "poly" else np.tanh(products)

    @cached_property
    def _half_norms(self) -> Array:
        return 0.5 * np.einsum("ij,ij->i", self.support, self.support)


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
        activate = ACTIVATIONS[self.activation]
        for layer in self.layers[:-1]:
            Z = activate(layer.score(Z))
        return self.layers[-1].score(Z)
