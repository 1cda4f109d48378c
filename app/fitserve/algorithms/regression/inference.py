"""Coefficients on the data's own scale, their standard errors, and the figures of the fit.

GLMs use the expected information and ordinal and multinomial models the observed one, as R does.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from fitserve.algorithms.regression.likelihood import log_likelihood
from fitserve.algorithms.regression.matrices import dense
from fitserve.algorithms.regression.objectives import GlmObjective
from fitserve.algorithms.regression.problem import Problem
from fitserve.algorithms.regression.solver import Solution, minimize
from fitserve.algorithms.regression.terms import Terms
from fitserve.evaluation.figures import finite
from fitserve.schemas.models import Coefficient, FitStatistics
from fitserve.scoring.arrays import Array
from fitserve.scoring.spelling import spell

_FIXED_DISPERSION = ("binomial", "poisson", "negative_binomial")
_MOST_FOR_QR = 2e8

Heading = dict[str, Any]


def lay_out(
    problem: Problem, terms: Terms, *, as_softmax: bool
) -> tuple[list[Heading], sparse.csr_array]:
    """Return each shown coefficient's names, and the matrix that gives them from theta."""
    change = terms.to_own_scale()[:, problem.kept]
    # An aliased term still shows if the raw form of a kept one involves it.
    shown = np.flatnonzero(np.diff(change.indptr))
    change = change[shown]
    names: list[Heading] = [{"term": terms.names[at]} for at in shown]
    for heading, at in zip(names, shown, strict=True):
        if len(set(terms.all[at])) == 1:
            heading["feature"], heading["level"] = terms.parts[terms.all[at][0]]
    classes = problem.sample.classes
    if problem.is_ordinal:
        cuts = [{"term": f"{spell(low)}|{spell(high)}"} for low, high in pairwise(classes)]
        shift = -sparse.vstack([change[:1, 1:]] * len(cuts))
        blocks = [[None, change[1:, 1:]], [sparse.eye_array(len(cuts)), shift]]
        return names[1:] + cuts, sparse.block_array(blocks, format="csr")
    if not problem.is_multinomial:
        return names, change
    mix = sparse.eye_array(len(classes) - problem.has_baseline)
    if problem.has_baseline and as_softmax:
        mix = (np.eye(len(classes)) - 1 / len(classes))[:, 1:]
    labels = classes[-mix.shape[0] :]
    return [name | {"label": label} for label in labels for name in names], sparse.kron(
        mix, change, "csr"
    )


@np.errstate(all="ignore")
def fit_statistics(problem: Problem, solution: Solution, *, extra: int) -> FitStatistics:
    """`extra` counts the parameters of the family that were estimated."""
    sample, objective, theta = problem.sample, problem.objective, solution.theta
    family, rows = problem.distribution.family, sample.counts.sum()
    deviance = max(0.0, 2 * sample.weight.sum() * objective.evaluate(theta)[0])
    null_deviance = 2 * sample.weight.sum() * _null_loss(problem)

    freedom = rows - len(theta)
    dispersion, likelihood, pearson = 1.0, -deviance / 2, np.nan
    if isinstance(objective, GlmObjective):
        mu = objective.means(theta)[0]
        likeliest = 1.0
        pearson = sample.weight @ ((sample.y - mu) ** 2 / problem.distribution.variance(mu))
        if family not in _FIXED_DISPERSION:
            dispersion = pearson / freedom if freedom > 0 else np.nan
            likeliest, extra = deviance / rows, extra + 1
        likelihood = log_likelihood(problem.distribution, sample, mu, likeliest)
    statistics = FitStatistics(
        deviance=finite(deviance),
        null_deviance=finite(null_deviance),
        df_residual=freedom,
        pearson_chi2=finite(pearson),
        dispersion=finite(dispersion),
        log_likelihood=finite(likelihood),
        aic=finite(2 * (len(theta) + extra - likelihood)),
    )
    if family == "gaussian":
        statistics.r_squared = finite(1 - np.float64(deviance) / null_deviance)
        statistics.residual_sd = finite(np.sqrt(dispersion))
    return statistics


def _null_loss(problem: Problem) -> float:
    """Return the loss with no features: with the intercept and the offset, if there are any."""
    null = replace(problem, X=np.ones((len(problem.sample), 1))).objective
    theta = null.start() if problem.intercept else np.zeros(len(null.is_penalised))
    if problem.intercept and problem.sample.offset is not None:
        theta = minimize(null, tolerance=1e-12).theta
    return null.evaluate(theta)[0]


@np.errstate(all="ignore")
def tabulate(
    problem: Problem,
    solution: Solution,
    headings: list[Heading],
    change: sparse.csr_array,
    statistics: FitStatistics | None,
) -> list[Coefficient]:
    """Return the coefficient table; with standard errors, given an unpenalised fit's figures."""
    estimates = change @ solution.theta
    errors = np.full(len(estimates), np.nan)
    freedom = np.inf
    if statistics and statistics.dispersion is not None:
        if problem.distribution.family not in _FIXED_DISPERSION:
            freedom = statistics.df_residual
        if solution.has_converged or solution.runaway is not None:
            scale = np.sqrt(statistics.dispersion / problem.sample.weight.sum())
            errors = scale * np.linalg.norm(change @ _inverse_root(problem, solution.theta), axis=1)
        if solution.runaway is not None:
            errors[abs(change) @ solution.runaway > 0] = np.nan
    margins = special.stdtrit(freedom, 0.975) * errors
    columns = {
        "std_error": errors,
        "statistic": estimates / errors,
        "p_value": 2 * special.stdtr(freedom, -np.abs(estimates / errors)),
        "ci_low": estimates - margins,
        "ci_high": estimates + margins,
    }
    ratio = {"logit": "odds_ratio", "log": "rate_ratio"}.get(problem.link)
    is_softmax = problem.is_multinomial and headings[0]["label"] == problem.sample.classes[0]
    if ratio and not is_softmax:
        columns[ratio] = np.exp(estimates)
        columns["ratio_ci_low"] = np.exp(columns["ci_low"])
        columns["ratio_ci_high"] = np.exp(columns["ci_high"])
    return [
        Coefficient(
            **heading,
            estimate=finite(estimates[at]),
            **{name: finite(values[at]) for name, values in columns.items()},
        )
        for at, heading in enumerate(headings)
    ]


def _inverse_root(problem: Problem, theta: Array) -> Array:
    """Return the inverse of R, where R'R is the information."""
    objective = problem.objective
    try:
        if (
            isinstance(objective, GlmObjective)
            and len(objective.y) * len(theta) ** 2 < _MOST_FOR_QR
        ):
            # QR keeps the digits that squaring an ill-conditioned matrix would lose.
            scaled = dense(objective.X) * np.sqrt(objective.curvature(theta))[:, None]
            root = np.linalg.qr(scaled, mode="r")
        else:
            root = linalg.cholesky(objective.hessian(theta))
        return linalg.solve_triangular(root, np.eye(len(theta)))
    except (linalg.LinAlgError, ValueError):
        return np.full((len(theta), len(theta)), np.nan)
