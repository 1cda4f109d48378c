"""Trains a network by Adam on minibatches, in float32.

It minimises the weighted mean loss (half the squared error, or the log loss) plus
`l1 * sum(|w|) + l2 / 2 * sum(w^2)` over the weights, though not the biases. Labels stay whole
numbers, so that many classes cost no dense matrix of them.
"""

from itertools import pairwise

import numpy as np
from scipy.special import expit

from fitserve.schemas.params import NeuralNetParams
from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.dense import ACTIVATIONS
from fitserve.scoring.links import Binary, Link, Softmax

Layers = list[tuple[Array, Array]]


class Trainer:
    def __init__(
        self,
        Z: Array,
        y: Array,
        weight: Array,
        offset: Array,
        link: Link,
        bias: Array,
        params: NeuralNetParams,
        seed: int,
    ) -> None:
        self.params = params
        self.rate = params.learning_rate or 0.0
        self._Z, self._link = Z, link
        self._y: Array = y if isinstance(link, Softmax) else y.astype(np.float32)[:, None]
        self._weight = weight.astype(np.float32)[:, None]
        self._offset = offset.astype(np.float32)[:, None]
        self._random = np.random.default_rng(seed)
        self._batch = int(np.clip(len(Z) // 64, 32, 256))
        self._steps = 0
        # Each step takes a random run of these, which is far quicker than drawing afresh.
        n_masks = 2 * 257 * max(params.hidden, default=0) * bool(params.dropout)
        is_kept = self._random.random(n_masks) >= params.dropout
        self._masks = (is_kept / (1 - params.dropout)).astype(np.float32)

        self._shapes = list(pairwise([Z.shape[1], *params.hidden, len(bias)]))
        self._n_weights = sum(inputs * outputs for inputs, outputs in self._shapes)
        # The parameters, Adam's two moments, and a moving average that smooths the noise of
        # the last steps. The average is the result.
        size = self._n_weights + sum(outputs for _, outputs in self._shapes)
        self._state = np.zeros((4, size), dtype=np.float32)
        self._gradient = np.zeros(size, dtype=np.float32)
        self._layers, self.result = self._views(self._state[0]), self._views(self._state[3])
        self._slopes = self._views(self._gradient)
        gain = {"relu": 2.0, "tanh": 1.0, "logistic": 16.0}[params.activation]
        for W, _ in self._layers[:-1]:
            W[:] = self._random.normal(0, np.sqrt(gain / sum(W.shape)), W.shape)
        self._layers[-1][1][:] = bias
        self._state[3] = self._state[0]

    def steps_in(self, rows: Array) -> int:
        return -(-len(rows) // self._batch)

    def save(self) -> Array:
        return self._state.copy()

    def restore(self, state: Array) -> None:
        self._state[:] = state

    def forward(self, Z: Array, layers: Layers, masks: list[Array] | None = None) -> list[Array]:
        """Return the input of each layer, and then the scores. `masks` drop hidden units."""
        values = [Z]
        for W, b in layers:
            output = (
                values[-1] * masks[len(values) - 2] if masks and len(values) > 1 else values[-1]
            ).dot(W)
            output += b
            is_hidden = len(values) < len(layers)
            values.append(ACTIVATIONS[self.params.activation](output) if is_hidden else output)
        return values

    @np.errstate(all="ignore")
    def loss(self, rows: Array) -> float:
        """Return the result's mean loss on rows, without the penalties."""
        total = 0.0
        for block in np.array_split(rows, len(rows) // 1024 + 1):
            total += self._errors(self.forward(self._Z[block], self.result)[-1], block)[0]
        return total / self._weight[rows].sum(dtype=np.float64)

    @np.errstate(all="ignore")
    def train(self, rows: Array) -> float:
        """Make one pass over the rows, in a new order, and return their mean loss on the way."""
        total = 0.0
        memory = min(0.995, 1 - 1 / max(10, self.steps_in(rows)))
        for batch in np.array_split(self._random.permutation(rows), self.steps_in(rows)):
            total += self._find_gradient(batch)
            self._steps += 1
            rate = self.rate * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
            kept = min(memory, self._steps / (self._steps + 9))
            l1, l2 = self.params.l1, self.params.l2
            _adam(self._state, self._gradient, 0, self._n_weights, rate, l1, l2, kept)
            _adam(
                self._state, self._gradient, self._n_weights, len(self._gradient), rate, 0, 0, kept
            )
        return total / self._weight[rows].sum(dtype=np.float64)

    def _errors(self, scores: Array, rows: Array) -> tuple[float, Array]:
        """Return the rows' total loss, and its slope against each score."""
        y, weight = self._y[rows], self._weight[rows]
        if isinstance(self._link, Softmax):
            own = np.arange(len(rows)), y
            scores -= scores.max(axis=1, keepdims=True)
            losses = -scores[own]
            # The floor keeps probabilities out of float32's slow, subnormal range.
            errors = np.exp(np.maximum(scores, -30, out=scores), out=scores)
            sums = errors.sum(axis=1)
            errors *= weight / sums[:, None]
            errors[own] -= weight[:, 0]
            return float((losses + np.log(sums)).dot(weight[:, 0])), errors
        if isinstance(self._link, Binary):
            scores += self._offset[rows]
            losses = np.logaddexp(0, scores * (1 - 2 * y))
            return float(np.vdot(losses, weight)), (expit(scores) - y) * weight
        scores -= y
        errors = scores * weight
        return float(np.vdot(scores, errors)) / 2, errors

    def _find_gradient(self, batch: Array) -> float:
        masks = [
            self._draw_mask(len(batch), width)
            for width in self.params.hidden
            if self.params.dropout
        ]
        *inputs, scores = self.forward(self._Z[batch], self._layers, masks)
        loss, error = self._errors(scores, batch)
        for depth in reversed(range(len(inputs))):
            below = inputs[depth]
            (below * masks[depth - 1] if masks and depth else below).T.dot(
                error, out=self._slopes[depth][0]
            )
            np.add.reduce(error, out=self._slopes[depth][1])
            if depth:
                error = error.dot(self._layers[depth][0].T)
                if masks:
                    error *= masks[depth - 1]
                if self.params.activation == "relu":
                    error *= below > 0
                else:
                    error *= (1 - below) * (
                        1 + below if self.params.activation == "tanh" else below
                    )
        self._gradient /= len(batch)
        return loss

    def _draw_mask(self, rows: int, width: int) -> Array:
        start = self._random.integers(len(self._masks) - rows * width)
        return self._masks[start : start + rows * width].reshape(rows, width)

    def _views(self, flat: Array) -> Layers:
        """Cut a flat vector into layers: all the weights come first, then all the biases."""
        sizes = [a * b for a, b in self._shapes] + [b for _, b in self._shapes]
        pieces = np.split(flat, np.cumsum(sizes)[:-1])
        return [
            (pieces[depth].reshape(shape), pieces[len(self._shapes) + depth])
            for depth, shape in enumerate(self._shapes)
        ]


@kernel(writes("float32", 2), reads("float32"), "int64", "int64", *["float32"] * 4)
def _adam(
    state: Array,
    gradient: Array,
    start: int,
    end: int,
    rate: float,
    l1: float,
    l2: float,
    kept: float,
) -> None:
    weights, mean = state[0, start:end], state[1, start:end]
    square, average = state[2, start:end], state[3, start:end]
    slopes = gradient[start:end]
    # Values that decay into float32's subnormal range would slow every later product.
    zero, tiny = np.float32(0), np.float32(1e-12)
    for at in range(len(weights)):
        slope = slopes[at] + l2 * weights[at]
        pace = mean[at] + np.float32(0.1) * (slope - mean[at])
        mean[at] = zero if abs(pace) < tiny * tiny else pace
        square[at] += np.float32(0.01) * (slope * slope + tiny * tiny - square[at])
        step = rate / (np.sqrt(square[at]) + np.float32(1e-8))
        moved = weights[at] - step * pace
        size = abs(moved) - step * l1
        weights[at] = zero if size < tiny else np.copysign(size, moved)
        smooth = weights[at] + kept * (average[at] - weights[at])
        average[at] = zero if abs(smooth) < tiny else smooth
