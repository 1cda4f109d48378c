"""Minimises an objective plus `l1 * sum(|b|) + l2 / 2 * sum(b^2)`."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator

from fitserve.algorithms.regression.objectives import Objective, SoftmaxObjective
from fitserve.errors import FitFailed
from fitserve.scoring.arrays import Array, kernel, reads, writes

EXACT = 1e-18
# Past this many parameters, a penalised fit is quicker without second derivatives.
_MOST_FOR_NEWTON = 500
# Outside these bounds, finding each class's curvature costs more than it saves.
_FEWEST_BLOCKS, _WIDEST_BLOCK, _MOST_IN_BLOCKS = 20, 200, 20_000_000
_MOST_STEPS = 200
# A step that promises less than this share of the starting loss is lost in its rounding.
_SLIGHT = 1e-10
_STEADY = 1e-7


@dataclass(frozen=True)
class Solution:
    theta: Array
    has_converged: bool
    runaway: Array | None = None
    """Under separation, which parameters grow without end."""


def minimize(
    objective: Objective,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    start: Array | None = None,
    tolerance: float = EXACT,
) -> Solution:
    """Stop when a step promises less than `tolerance` times the starting loss."""
    theta = objective.start() if start is None else start
    lasso, ridge = l1 * objective.is_penalised, l2 * objective.is_penalised
    if (l1 or l2) and len(theta) > _MOST_FOR_NEWTON:
        return _quasi_newton(objective, theta, lasso, ridge, tolerance)
    return _newton(objective, theta, lasso, ridge, tolerance)


def _newton(
    objective: Objective, theta: Array, lasso: Array, ridge: Array, tolerance: float
) -> Solution:
    """Damped Newton steps; for a GLM, that is iteratively reweighted least squares.

    Each step solves for a correction from the true residuals, so the steps also refine away
    the rounding of the normal equations, and end as exact as a QR solve.
    """
    has_lasso = lasso.any()
    may_run_away = objective.can_separate and not (has_lasso or ridge.any())

    def evaluate(at: Array) -> tuple[float, Array]:
        loss, gradient = objective.evaluate(at)
        return loss + lasso @ np.abs(at) + ridge @ at**2 / 2, gradient + ridge * at

    loss, gradient = evaluate(theta)
    if not np.isfinite(loss):
        raise FitFailed(
            "The link gives no valid mean for these rows. Choose the family's default link, or "
            "check the offset and the target for extreme values."
        )
    scale, previous, long_steps = max(loss, 1e-300), np.inf, 0
    is_long = np.ones(1, dtype=bool)
    for _ in range(_MOST_STEPS):
        # After a short step the curvature is as it was, and is the dearest thing to compute.
        if previous > _STEADY * scale or is_long.any():
            hessian = objective.hessian(theta) + np.diag(ridge)
        if has_lasso:
            moved = theta.copy()
            _descend_by_coordinates(
                hessian, gradient.copy(), lasso, 1e-3 * tolerance * scale, moved
            )
            step = moved - theta
        else:
            step = -_solve(hessian, gradient)
        promise = -gradient @ step + lasso @ (np.abs(theta) - np.abs(theta + step))
        is_slight = promise <= _SLIGHT * scale
        for halvings in range(40):
            size = 0.5**halvings
            trial = evaluate(theta + size * step)
            if trial[0] <= loss + (_SLIGHT * scale if is_slight else -1e-4 * size * promise):
                break
        else:
            return Solution(theta, has_converged=is_slight)
        theta, (loss, gradient) = theta + size * step, trial

        # Under separation the loss levels off while the steps stay long.
        is_long = np.abs(step) > 0.01
        long_steps = long_steps + 1 if may_run_away and is_slight and is_long.any() else 0
        if long_steps == 3:
            return Solution(theta, has_converged=False, runaway=is_long)
        if not long_steps and (promise <= tolerance * scale or (is_slight and promise >= previous)):
            return Solution(theta, has_converged=True)
        previous = promise
    return Solution(theta, has_converged=False)


def _solve(hessian: Array, gradient: Array) -> Array:
    diagonal = hessian.diagonal().clip(1e-300)
    for damping in (0, 1e-12, 1e-8, 1e-4, 1):
        _, solution, failure = lapack.dposv(hessian + np.diag(damping * diagonal), gradient)
        if not failure:
            return solution
    raise FitFailed("The fit broke down numerically. Add a `penalty`, or remove extreme values.")


@kernel(reads("float64", 2), writes("float64"), reads("float64"), "float64", writes("float64"))
def _descend_by_coordinates(
    hessian: Array, gradient: Array, lasso: Array, tolerance: float, theta: Array
) -> None:
    """Move `theta` to the minimum of the quadratic model plus the lasso's penalty."""
    for _ in range(2000):
        largest = 0.0
        for one in range(len(theta)):
            curvature = hessian[one, one]
            if curvature <= 0:
                continue
            free = theta[one] - gradient[one] / curvature
            change = np.sign(free) * max(abs(free) - lasso[one] / curvature, 0.0) - theta[one]
            if change != 0:
                theta[one] += change
                for other in range(len(theta)):
                    gradient[other] += change * hessian[one, other]
                largest = max(largest, curvature * change**2)
        if largest <= tolerance:
            return


def _quasi_newton(
    objective: Objective, theta: Array, lasso: Array, ridge: Array, tolerance: float
) -> Solution:
    """L-BFGS. For the lasso, each parameter is the difference of two that are 0 or more."""
    has_lasso, size = lasso.any(), len(theta)
    scale = max(objective.evaluate(theta)[0], 1e-300)

    stretch = None if has_lasso else _precondition(objective, theta, ridge)

    def join(x: Array) -> Array:
        if stretch:
            return theta + stretch.matvec(x)
        return x[:size] - x[size:] if has_lasso else x

    def evaluate(x: Array) -> tuple[float, Array]:
        at = join(x)
        loss, gradient = objective.evaluate(at)
        loss, gradient = loss + ridge @ at**2 / 2, gradient + ridge * at
        if has_lasso:
            loss += lasso @ (x[:size] + x[size:])
            gradient = np.concatenate([lasso + gradient, lasso - gradient])
        elif stretch:
            gradient = stretch.rmatvec(gradient)
        return np.nan_to_num(loss / scale, nan=1e100), np.nan_to_num(gradient / scale)

    result = optimize.minimize(
        evaluate,
        np.concatenate([theta.clip(0), (-theta).clip(0)]) if has_lasso else theta * (not stretch),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, np.inf) if has_lasso else None,
        options={"maxiter": 3000, "ftol": max(tolerance / 10, 1e-13), "gtol": 0},
    )
    return Solution(join(result.x), has_converged=result.status != 1)


def _precondition(objective: Objective, theta: Array, ridge: Array) -> LinearOperator | None:
    """Return a change of variables under which each class's own curvature is about 1."""
    if not isinstance(objective, SoftmaxObjective):
        return None
    width = objective.X.shape[1]
    if width > _WIDEST_BLOCK or not _FEWEST_BLOCKS * width <= len(theta) <= _MOST_IN_BLOCKS / width:
        return None
    curvatures = objective.class_curvatures(theta)
    curvatures[:, range(width), range(width)] += ridge.max() + 1e-10 * curvatures.max()
    roots = np.linalg.inv(np.linalg.cholesky(curvatures))

    def centre(x: Array) -> Array:
        """Moving all classes alike changes no probability, and only adds to the penalty."""
        return x if objective.has_baseline else x - x.mean(axis=0)

    return LinearOperator(
        (len(theta), len(theta)),
        lambda x: centre(np.vecmat(x.reshape(-1, width), roots)).ravel(),
        lambda x: np.matvec(roots, centre(x.reshape(-1, width))).ravel(),
        dtype=float,
    )
