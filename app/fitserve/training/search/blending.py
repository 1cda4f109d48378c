"""Chooses a blend on held-out predictions, and finds how it does on rows that did not choose it.

The rows are halved at random, several times. Each half chooses its own weights, by greedy
selection with replacement (Caruana and others, 2004), and its own calibration. The blend that is
served has the mean of those weights, which steadies them. The figures that are reported score
each row only by the choices of halves that it was not in.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from fitserve.algorithms.contract import Sample
from fitserve.evaluation.splits import Split, split_rows
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import finish
from fitserve.training.search.judge import Judge

_STEPS = 16
# A round of halving costs in proportion to the rows, and matters the less the more there are.
_ROWS_OVER_ALL_ROUNDS, _MOST_ROUNDS = 20_000, 8
_MOST_NUMBERS = 30_000
# A member stays only if it gains this share of the loss for each multiplication that it costs.
# A million take about 100 microseconds.
PRICE = 5e-9
_POWERS = np.exp(np.linspace(-0.3, 0.5, 17))
# The log-likelihood that a change of the power by a factor of e must gain.
_STIFFNESS = 12.0


@dataclass(frozen=True)
class Blend:
    weights: Array
    """By candidate."""
    sharpness: float
    honest: Array
    """Predictions for the held-out rows, each from choices that were made without it."""


@dataclass(frozen=True)
class Blender:
    judge: Judge
    held_out: Sample
    predictions: list[Array]
    costs: Array
    latencies: Array
    """What the least of each candidate that can be served takes."""
    most_latency: float = inf
    is_single: bool = False
    """Whether to choose one candidate, as it is."""
    seed: int = 0

    def blend(self) -> Blend:
        reduced = np.stack([self.judge.reduce(one) for one in self.predictions])
        every = self._some(np.arange(len(self.held_out)), reduced)
        honest, counts = np.zeros(self.predictions[0].shape), np.zeros((len(self.held_out), 1))
        chosen = []
        for choosing, scored in self._halves():
            choosing = self._some(choosing, reduced)
            weights = self._select(reduced[:, choosing], choosing)
            chosen.append(weights)
            sharpness = self._calibrate(weights, choosing)
            honest[scored] += finish(self._mix(weights, scored), sharpness, None)
            counts[scored] += 1
        if self.is_single:
            weights = self._select(reduced[:, every], every)
        else:
            weights = self._prune(np.mean(chosen, axis=0), reduced[:, every], every)
        return Blend(weights, self._calibrate(weights, every), honest / counts)

    def _halves(self) -> Iterator[Split]:
        sample, rows = self.held_out, np.arange(len(self.held_out))
        # Rows of one moment are as alike as those of a group.
        groups = sample.groups if sample.times is None else sample.times
        if groups is not None and np.ptp(groups) == 0:
            groups = None
        labels = sample.y if sample.classes else None
        for turn in range(int(np.clip(_ROWS_OVER_ALL_ROUNDS // len(rows), 1, _MOST_ROUNDS))):
            halves = split_rows(
                len(rows), folds=2, labels=labels, groups=groups, seed=self.seed + turn
            )
            yield from halves or [(rows, rows)]

    def _some(self, rows: Array, reduced: Array) -> Array:
        most = _MOST_NUMBERS // reduced[0, 0].size // (8 if self.judge.metric == "auc" else 1)
        return rows[:: len(rows) // max(most, 200) + 1]

    def _select(self, reduced: Array, rows: Array) -> Array:
        is_slow = self.latencies > max(self.most_latency, self.latencies.min())
        barred = np.where(is_slow, inf, 0)
        counts, total = np.zeros(len(reduced)), np.zeros_like(reduced[0])
        best, least = counts, inf
        for step in range(1, 2 if self.is_single else _STEPS + 1):
            losses = self.judge.losses((total + reduced) / step, rows) + barred
            counts[pick := losses.argmin()] += 1
            total += reduced[pick]
            if step == 1 or losses[pick] < least:
                best, least = counts / step, losses[pick]
        return self._prune(best, reduced, rows, is_thrifty=False)

    def _prune(
        self, weights: Array, reduced: Array, rows: Array, *, is_thrifty: bool = True
    ) -> Array:
        """Drop members, the worst value first, while one is not worth its cost or all are slow."""
        while len(used := np.flatnonzero(weights)) > 1:
            is_over = self.latencies[used].sum() > self.most_latency
            if not (is_over or is_thrifty):
                break
            options = weights * (np.arange(len(weights)) != used[:, None])
            options /= options.sum(axis=1, keepdims=True)
            mixes = np.tensordot(np.vstack([weights, options]), reduced, 1)
            whole, *rest = self.judge.losses(mixes, rows)
            prices = self.latencies[used] if is_over else PRICE * self.costs[used]
            worth = (np.array(rest) - whole) / max(whole, 1e-300) / prices
            if not (is_over or worth.min() < 1):
                break
            weights = options[worth.argmin()]
        return weights

    def _mix(self, weights: Array, rows: Array) -> Array:
        return np.sum(
            [weights[at] * self.predictions[at][rows] for at in weights.nonzero()[0]], axis=0
        )

    def _calibrate(self, weights: Array, rows: Array) -> float:
        """Return the power that suits the blend's probabilities: a mean of models is too unsure."""
        sample = self.held_out
        if self.is_single or not sample.classes:
            return 1.0
        rows = rows[:: len(rows) * len(sample.classes) // (2 * _MOST_NUMBERS) + 1]
        logs = np.log(self._mix(weights, rows).clip(1e-15))
        own, weight = logs[np.arange(len(rows)), sample.y[rows]], sample.relative_weight[rows]
        losses = [weight @ (np.log(np.exp(a * logs).sum(axis=1)) - a * own) for a in _POWERS]
        power = _POWERS[np.argmin(losses + _STIFFNESS * np.log(_POWERS) ** 2)]
        return round(float(power), 3)
