"""Full-batch gradient descent, which records the loss of each epoch."""

from collections.abc import Callable

import numpy as np

from fitserve.algorithms.regression.objectives import Objective
from fitserve.algorithms.regression.solver import Solution, minimize
from fitserve.errors import FitFailed
from fitserve.scoring.arrays import Array

DEFAULT_EPOCHS = 20_000
# Past this ratio of the largest curvature to the smallest, the default steps are whitened.
_WORST_CONDITION = 1e4


@np.errstate(all="ignore")
def descend(
    objective: Objective, *, l1: float, l2: float, rate: float | None, epochs: int
) -> tuple[Solution, list[float]]:
    """Take plain steps of a given rate; or without one, Nesterov's with an adaptive rate."""
    lasso, ridge = l1 * objective.is_penalised, l2 * objective.is_penalised

    def smooth(at: Array) -> tuple[float, Array]:
        loss, gradient = objective.evaluate(at)
        return loss + ridge @ at**2 / 2, gradient + ridge * at

    theta = objective.start()
    loss, gradient = smooth(theta)
    first, losses = loss, [loss]
    size, direction = _default_steps(
        objective.hessian(theta) + np.diag(ridge), plain=bool(rate or l1)
    )
    step, ahead, run_length = rate or size, theta, 0
    while len(losses) <= epochs:
        moved = ahead - step * direction(gradient)
        moved = np.sign(moved) * (np.abs(moved) - step * lasso).clip(0)
        smooth_loss, slope = smooth(moved)
        loss = smooth_loss + lasso @ np.abs(moved)
        is_worse = not loss <= losses[-1] + 1e-13 * first
        if rate and not loss < 10 * first + 1e-300:
            raise _diverged(rate, size)
        if is_worse and not rate:
            # Drop the momentum first; if there was none, the step itself was too long.
            step, run_length, ahead = step if run_length else step / 2, 0, theta
            gradient = smooth(theta)[1]
            if step < 1e-12 * size:
                break
            continue
        losses.append(loss)
        change = moved - ahead
        if np.abs(change).max() * (size / step) <= 1e-13 * np.abs(moved).max():
            theta = moved
            break
        run_length = 0 if rate or change @ (moved - theta) < 0 else run_length + 1
        theta, ahead = moved, moved + run_length / (run_length + 3) * (moved - theta)
        ahead_loss, gradient = smooth(ahead) if run_length else (smooth_loss, slope)
        if not np.isfinite(ahead_loss):
            run_length, ahead, gradient = 0, theta, slope

    # The exact solver says how far the descent stopped short, and whether a minimum exists.
    exact = minimize(objective, l1=l1, l2=l2, start=theta)
    shortfall = losses[-1] - smooth(exact.theta)[0] - lasso @ np.abs(exact.theta)
    rises = np.diff(losses[len(losses) // 2 :]) > 1e-9 * first
    if rate and (losses[-1] > first * (1 + 1e-9) or rises.any()):
        raise _diverged(rate, size)
    return Solution(
        theta, exact.has_converged and bool(shortfall <= 1e-8 * first), exact.runaway
    ), losses


def _default_steps(hessian: Array, *, plain: bool) -> tuple[float, Callable[[Array], Array]]:
    """Return a safe rate, and what turns a gradient into a direction."""
    values, vectors = np.linalg.eigh(hessian)
    largest = max(values[-1], 1e-300)
    if plain or values[0] * _WORST_CONDITION > largest:
        return 1 / largest, lambda gradient: gradient
    whiten = vectors / values.clip(1e-14 * largest) @ vectors.T
    return 0.5, lambda gradient: whiten @ gradient


def _diverged(rate: float, safe: float) -> FitFailed:
    return FitFailed(
        f"Gradient descent diverged at `learning_rate` {rate:g}: the loss rose. Lower the rate "
        f"to about {min(safe, rate / 3):.2g}, or leave it out to have it chosen."
    )
