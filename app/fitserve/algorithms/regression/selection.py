"""Chooses the strength of a penalty, and the degree of a polynomial, by cross-validation."""

from collections.abc import Callable, Sequence

import numpy as np

from fitserve.algorithms.contract import Run
from fitserve.algorithms.regression.objectives import Objective
from fitserve.algorithms.regression.problem import Problem
from fitserve.algorithms.regression.solver import minimize
from fitserve.algorithms.tuning import inner_splits
from fitserve.errors import FitserveError
from fitserve.evaluation.figures import finite
from fitserve.schemas.models import PathPoint
from fitserve.schemas.params import GlmParams
from fitserve.scoring.arrays import Array

_ROUGH = 1e-5
_PATIENCE = 3
_CLEARLY_WORSE = 1.02
_MOST_ROWS = 200_000
_MOST_TERMS_TRACED = 51
_HIGHEST_DEGREE = 10


def trace_path(
    problem: Problem, params: GlmParams, run: Run, names: Sequence[str] = ()
) -> tuple[list[PathPoint], Array | None]:
    """Weaken the penalty, each fit starting from the last, until held-out rows stop gaining.

    Also return a fit at the best strength, for that of all rows to start from.
    """
    sample, whole, l1_ratio = problem.sample, problem.objective, params.l1_ratio or 0.0
    alphas = _grid(whole, l1_ratio) if params.alpha == "cv" else np.array([params.alpha])
    is_large = len(sample) * len(whole.is_penalised) > 1_000_000
    splits = inner_splits(sample, run.seed, folds=1 if is_large else 5, most_rows=_MOST_ROWS)
    if not splits:
        return [PathPoint(alpha=alphas[len(alphas) // 3], cv_loss=None, nonzero=0)], None
    folds = [
        (problem.take(train).objective, problem.take(test).objective) for train, test in splits
    ]
    weights = [sample.weight[test].sum() for _, test in splits]
    thetas = [train.start() for train, _ in folds]
    path: list[PathPoint] = []
    marked, marked_loss, start = 0, np.inf, None
    for index, alpha in enumerate(alphas):
        l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
        thetas = [
            minimize(train, l1=l1, l2=l2, start=theta, tolerance=_ROUGH).theta
            for (train, _), theta in zip(folds, thetas, strict=True)
        ]
        losses = [test.evaluate(theta)[0] for (_, test), theta in zip(folds, thetas, strict=True)]
        loss = np.average(losses, weights=weights)
        nonzero = np.median([np.count_nonzero(theta[whole.is_penalised]) for theta in thetas])
        path.append(PathPoint(alpha=alpha, cv_loss=finite(loss), nonzero=int(nonzero)))
        if 0 < len(names) <= _MOST_TERMS_TRACED and not problem.is_multinomial:
            estimates = problem.unpack(np.median(thetas, axis=0))[0][:, 0].tolist()
            path[-1].coefficients = dict(
                list(zip(names, estimates, strict=True))[problem.intercept :]
            )
        if loss < marked_loss * (1 - 1e-4):
            marked, marked_loss, start = index, loss, thetas[0]
        run.report(index / len(alphas))
        # The weakest penalties are the slowest to fit, and a loss that has risen so far stays up.
        has_risen = is_large and not l1_ratio and loss > _CLEARLY_WORSE * marked_loss
        if has_risen or index - marked >= _PATIENCE * (2 if l1_ratio else 1):
            break
    return path, start


def best_point(path: list[PathPoint]) -> PathPoint:
    return min(path, key=lambda point: np.inf if point.cv_loss is None else point.cv_loss)


def choose_degree(pose: Callable[[int], Problem], params: GlmParams, run: Run) -> int:
    """Return the lowest degree that no higher one beats by more than chance would."""
    best, least, floor = 1, np.inf, 0.0
    for degree in range(1, _HIGHEST_DEGREE + 1):
        try:
            problem = pose(degree)
            loss = best_point(trace_path(problem, params, run)[0]).cv_loss
        except FitserveError:
            if degree == 1:
                raise
            break
        rows = len(problem.sample)
        if degree == 1:
            floor = 1e-12 * problem.objective.evaluate(problem.objective.start())[0]
        if loss is not None and loss < least * (1 - np.log(rows) / rows) - floor:
            best, least = degree, loss
        elif degree - best >= _PATIENCE:
            break
    return best


def _grid(objective: Objective, l1_ratio: float) -> Array:
    """Return strengths, from one that leaves almost nothing to one that hardly acts."""
    start = objective.start()
    loss, gradient = objective.evaluate(start)
    gradient = gradient * objective.is_penalised
    if not gradient @ gradient > 1e-24 * loss:
        return np.ones(1)
    if l1_ratio:
        return np.abs(gradient).max() / max(l1_ratio, 1e-3) * np.logspace(0, -6, 37)
    # The curvature along the gradient gives a ridge its scale, whatever the family and link.
    nudge = gradient * (1e-6 * loss / (gradient @ gradient))
    change = objective.evaluate(start + nudge)[1] * objective.is_penalised - gradient
    return np.abs(np.nan_to_num(change @ nudge / (nudge @ nudge), nan=1.0)) * np.logspace(1, -7, 17)
