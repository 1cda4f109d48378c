"""Fits `linear`, `logistic`, `glm` and `ordinal`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fitserve.algorithms.contract import Fit, Run, Sample, loss_curve
from fitserve.algorithms.encoding import encode_for_linear
from fitserve.algorithms.regression.descent import DEFAULT_EPOCHS, descend
from fitserve.algorithms.regression.inference import fit_statistics, lay_out, tabulate
from fitserve.algorithms.regression.likelihood import estimate_shape
from fitserve.algorithms.regression.objectives import GlmObjective
from fitserve.algorithms.regression.problem import Problem, as_glm
from fitserve.algorithms.regression.selection import best_point, choose_degree, trace_path
from fitserve.algorithms.regression.solver import EXACT, Solution, minimize
from fitserve.algorithms.regression.terms import Terms, add_products
from fitserve.errors import InvalidRequest, quote_all
from fitserve.evaluation.deviance import Distribution
from fitserve.schemas.models import FitStatistics, Insight
from fitserve.schemas.params import GlmParams, PenalisedParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.dense import Linear
from fitserve.scoring.features import Design

_SHAPES = {"tweedie": "power", "negative_binomial": "theta"}
_ROUGH_ROWS = 50_000
_MOST_COEFFICIENTS_SHOWN = 20_000


def encode(sample: Sample, params: PenalisedParams, run: Run) -> Design:
    glm = as_glm(params)
    design = encode_for_linear(sample, run, intercept=glm.intercept)
    pairs: bool | list[tuple[int, int]] = glm.interactions is True
    if isinstance(glm.interactions, list):
        places = {column.name: place for place, column in enumerate(sample.columns)}
        if lost := {name for pair in glm.interactions for name in pair} - places.keys():
            raise InvalidRequest(
                f"`interactions` cannot take {quote_all(lost)}: free text, or too many levels."
            )
        pairs = [(places[one], places[other]) for one, other in glm.interactions]

    def pose(degree: int) -> Problem:
        return Problem.pose(sample, add_products(design, degree, pairs), params, run)

    degree = choose_degree(pose, glm, run.part(0, 0)) if glm.degree == "cv" else glm.degree
    return add_products(design, degree, pairs)


def fit(sample: Sample, features: Design, params: PenalisedParams, run: Run) -> Fit:
    glm = as_glm(params)
    problem = Problem.pose(sample, features, params, run)
    terms = Terms(features, sample.columns, glm.intercept)
    insight = Insight()
    alpha, start = glm.alpha, None
    if not isinstance(alpha, float | int):
        insight.path, start = trace_path(
            problem, glm, run.part(0, 0.8), terms.names if run.is_final else ()
        )
        alpha = best_point(insight.path).alpha
    l1 = alpha * (glm.l1_ratio or 0)
    l2 = alpha - l1
    # A validation fold needs its predictions, not the last digits of its coefficients.
    tolerance = EXACT if run.is_final else 1e-11

    chosen: dict[str, Any] = {"link": glm.link, "degree": terms.degree}
    chosen["alpha"] = None if glm.penalty == "none" else alpha
    chosen["l1_ratio"] = glm.l1_ratio if glm.penalty == "elastic_net" else None
    if start is None or not np.isfinite(problem.objective.evaluate(start)[0]):
        start = _rough_start(problem, l1, l2)
    is_shape_free = glm.family in _SHAPES and not (glm.power or glm.theta)
    if is_shape_free:
        problem, start = _settle_shape(problem, l1, l2, start)
        chosen[_SHAPES[glm.family]] = problem.distribution.shape
    if glm.solver == "exact":
        solution = minimize(problem.objective, l1=l1, l2=l2, start=start, tolerance=tolerance)
    else:
        epochs = glm.epochs or DEFAULT_EPOCHS
        solution, losses = descend(
            problem.objective, l1=l1, l2=l2, rate=glm.learning_rate, epochs=epochs
        )
        chosen["epochs"], insight.loss_curve = len(losses) - 1, loss_curve(losses)

    fitted, link = problem.unpack(solution.theta)
    weights = np.zeros((features.width + glm.intercept, fitted.shape[1]))
    weights[problem.kept] = fitted
    bias = weights[0].copy() if glm.intercept else np.zeros(fitted.shape[1])
    kept = problem.kept

    def estimate(Z: Array) -> Array:
        return np.column_stack([*[np.ones(len(Z))] * glm.intercept, Z])[:, kept] @ fitted

    result = Fit(
        [Linear(weights[int(glm.intercept) :], bias)], link, estimate, chosen, insight=insight
    )
    if run.is_final:
        result.input_means = problem.means[int(glm.intercept) :]
        _describe(result, problem, solution, terms, glm, run, alpha=alpha, extra=is_shape_free)
        if l1:
            used = (terms.features_in(terms.all[at]) for at in np.flatnonzero(weights.any(axis=1)))
            unused = set(range(len(sample.columns))).difference(*used)
            insight.dropped = [sample.columns[place].name for place in sorted(unused)]
    return result


def _rough_start(problem: Problem, l1: float, l2: float) -> Array | None:
    """For a large table, return the fit of some rows, which saves most passes over all of them."""
    whole, rows = problem.objective, len(problem.sample)
    if rows < 4 * _ROUGH_ROWS or problem.link == "identity":
        return None
    part = problem.take(np.random.default_rng(0).choice(rows, _ROUGH_ROWS, replace=False))
    if np.ptp(part.sample.y) == 0 or (part.sample.classes and not part.sample.prior.all()):
        return None
    # The slight ridge holds the levels that these rows lack.
    theta = minimize(part.objective, l1=l1, l2=l2 + 1e-6, tolerance=1e-4).theta
    return theta if np.isfinite(whole.evaluate(theta)[0]) else None


def _settle_shape(
    problem: Problem, l1: float, l2: float, theta: Array | None
) -> tuple[Problem, Array]:
    """Estimate the coefficients and the family's shape in turn, each given the other."""
    precision = 1e-3 if problem.distribution.family == "tweedie" else 1e-7
    for _ in range(20):
        objective = problem.objective
        assert isinstance(objective, GlmObjective)
        theta = minimize(objective, l1=l1, l2=l2, start=theta, tolerance=precision**2).theta
        last = problem.distribution
        shape = estimate_shape(last, problem.sample, objective.means(theta)[0])
        problem = replace(problem, distribution=Distribution(last.family, shape))
        if abs(1 / shape - 1 / last.shape) < precision * (1 + 1 / shape):
            break
    assert theta is not None
    return problem, theta


def _describe(
    fit: Fit,
    problem: Problem,
    solution: Solution,
    terms: Terms,
    glm: GlmParams,
    run: Run,
    *,
    alpha: float,
    extra: int,
) -> None:
    """Add the coefficient table, the figures of the fit, and the warnings that it calls for."""
    insight, warnings = fit.insight, fit.warnings
    insight.reference_levels = terms.reference_levels
    insight.aliased = np.delete(np.array(terms.names, dtype=object), problem.kept).tolist()
    if insight.aliased:
        warnings.append(
            f"Aliased terms were dropped, being combinations of earlier ones: "
            f"{quote_all(insight.aliased, most=20)}."
        )
    if solution.runaway is not None:
        columns = problem.kept[problem.unpack(solution.runaway.astype(float))[0].any(axis=1)]
        names = [terms.names[at] for at in columns if terms.all[at]] or terms.names[:1]
        warnings.append(
            f"Separation: {quote_all(names)} can predict some rows perfectly, so the fit does not "
            "converge and those estimates mean nothing. Set `penalty` to `ridge`, or merge "
            "rare levels."
        )
    elif not solution.has_converged:
        advice = "Add a `penalty`, or use the family's default link."
        if glm.solver != "exact":
            advice = "Raise `epochs`, or leave `epochs` and `learning_rate` out."
        warnings.append(f"The fit did not converge, so its estimates are unreliable. {advice}")
    if len(solution.theta) > _MOST_COEFFICIENTS_SHOWN:
        return
    if not alpha:
        insight.statistics = fit_statistics(problem, solution, extra=extra)
        warnings += _doubt_the_errors(problem, insight.statistics, len(solution.theta))
    headings, change = lay_out(problem, terms, as_softmax=run.multiclass != "baseline")
    insight.coefficients = tabulate(problem, solution, headings, change, insight.statistics)


def _doubt_the_errors(problem: Problem, statistics: FitStatistics, size: int) -> list[str]:
    """Warn where the standard errors do not mean what they seem to."""
    if size >= len(problem.sample) and statistics.df_residual <= 0:
        return [
            "The model has as many coefficients as rows, so it only repeats them. "
            "Set a `penalty`, or use fewer features."
        ]
    is_count = problem.distribution.family in ("poisson", "binomial") and not problem.sample.classes
    freedom, pearson = statistics.df_residual, statistics.pearson_chi2 or 0
    if is_count and freedom > 0 and pearson > 1.5 * freedom and chdtrc(freedom, pearson) < 0.001:
        return [
            f"The target varies {pearson / freedom:.1f} times as much as its family allows "
            "(overdispersion), so the standard errors are too small. For counts, use the "
            "`negative_binomial` family."
        ]
    return []
