"""Turns margins into log-odds."""

import numpy as np
from scipy.special import logit

from fitserve.algorithms.contract import mean_and_scale
from fitserve.algorithms.regression.objectives import GlmObjective
from fitserve.algorithms.regression.solver import minimize
from fitserve.evaluation.deviance import Distribution
from fitserve.scoring.arrays import Array


def calibrate(margins: Array, Y: Array, weight: Array) -> tuple[Array, Array, float]:
    """Return the slope and shift that turn each margin into log-odds, and their total loss.

    This is Platt's method, whose targets stop a row's worth short of 0 and 1. A margin that
    ranks the classes backwards carries no signal, and gets the slope 0.
    """
    slopes, shifts, total = [], [], 0.0
    for margin, is_positive in zip(margins.T, Y.T, strict=True):
        positives = is_positive.sum()
        target = np.where(is_positive, 1 - 1 / (positives + 2), 1 / (len(Y) - positives + 2))
        centre, scale = mean_and_scale(margin, weight)
        X = np.column_stack([np.ones(len(Y)), (margin - centre) / scale])
        objective = GlmObjective(X, target, weight, None, Distribution("binomial"), "logit")
        theta = minimize(objective, tolerance=1e-6).theta
        if theta[1] <= 0:
            theta = np.array([logit(np.average(target, weights=weight)), 0.0])
        slopes.append(theta[1] / scale)
        shifts.append(theta[0] - theta[1] * centre / scale)
        total += objective.evaluate(theta)[0]
    return np.array(slopes), np.array(shifts), total
