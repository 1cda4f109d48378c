"""The loss that a search goes by, on its held-out rows."""

import numpy as np

from fitserve.evaluation.classification import CLIP
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.labelled import Scored
from fitserve.evaluation.ranking import auc_with_influence
from fitserve.schemas.params import Metric
from fitserve.scoring.arrays import Array

# Accuracy and AUC move in steps. So much of the log loss breaks their ties.
_TIE_BREAK = 0.05


class Judge:
    """Lower is better, and never below 0. Rows are indices into the held-out rows."""

    def __init__(self, metric: Metric, truth: Scored, distribution: Distribution | None) -> None:
        self.metric, self._distribution = metric, distribution
        self._actual, self._weights = truth.actual, truth.weighting.weights
        self._exposure = np.ones(len(truth.actual)) if truth.exposure is None else truth.exposure

    def reduce(self, predicted: Array) -> Array:
        """Return no more of the predictions than the loss needs, in a form that averages alike."""
        if self.metric == "log_loss":
            return predicted[np.arange(len(predicted)), self._actual[: len(predicted)]]
        return predicted if predicted.shape[1] > 1 else predicted[:, 0]

    @np.errstate(all="ignore")
    def losses(self, reduced: Array, rows: Array) -> Array:
        """Return the loss of each of a stack of reduced predictions, which are of these rows."""
        actual, weights, exposure = self._actual[rows], self._weights[rows], self._exposure[rows]
        match self.metric:
            case "log_loss":
                by_row = -np.log(reduced.clip(CLIP))
            case "mse" | "rmse":
                by_row = (reduced * exposure - actual) ** 2
            case "mae":
                by_row = np.abs(reduced * exposure - actual)
            case "deviance":
                assert self._distribution
                rates = np.broadcast_to(actual / exposure, reduced.shape)
                by_row = exposure * self._distribution.deviance(rates, reduced)
            case _:
                by_row = self._class_losses(reduced, actual, weights)
        return np.nan_to_num(by_row @ weights / weights.sum(), nan=np.inf, posinf=np.inf)

    def loss(self, predicted: Array) -> float:
        """Return the loss of predictions for the first rows, or for all."""
        return float(self.losses(self.reduce(predicted)[None], np.arange(len(predicted)))[0])

    def _class_losses(self, shares: Array, actual: Array, weights: Array) -> Array:
        own = shares[:, np.arange(len(actual)), actual]
        if self.metric == "brier":
            return (shares**2).sum(axis=2) - 2 * own + 1
        ties = -_TIE_BREAK * np.log(own.clip(CLIP))
        labels = np.unique(actual)
        if self.metric == "accuracy" or len(labels) < 2:
            return (shares.argmax(axis=2) != actual) + ties
        aucs = [
            [
                auc_with_influence(actual == k, one[:, k], weights)[0]
                for k in labels[len(labels) == 2 :]
            ]
            for one in shares
        ]
        return 1 - np.mean(aucs, axis=1)[:, None] + ties
