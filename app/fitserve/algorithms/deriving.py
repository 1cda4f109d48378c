"""Learns, from a training fold, the columns that dates, free text and large categories give."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from fitserve.algorithms.contract import Sample
from fitserve.algorithms.encoding import MOST_DENSE_LEVELS, MOST_LEVELS
from fitserve.evaluation.splits import split_rows
from fitserve.schemas.params import BoostingParams, Params, PenalisedParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import NO_WORD, Category, Date, Word, spans
from fitserve.scoring.derivation import (
    DAY,
    Calendar,
    CalendarName,
    Derived,
    Kept,
    Tokens,
    token_keys,
)

_MOST_SCORED_CLASSES = 30
# The rows' worth by which a token's value leans to 0.
_LEANINGS = (100.0, 20.0, 4.0, 1.0)
# For each calendar part, the rows and the seconds that the dates must span for it to be learnt.
_CALENDAR: dict[CalendarName, tuple[int, float]] = {
    "weekday": (35, 13 * DAY),
    "month": (36, 360 * DAY),
    "hour": (120, 2 * DAY),
    "day": (500, 60 * DAY),
}


def derive(sample: Sample, params: Params, seed: int) -> tuple[list[Derived], Sample]:
    """Return the derivations, and the sample in their columns; none, if all are kept as they are.

    A row's own target never shapes the scores that it is fitted with: they are cross-fitted.
    """
    is_linear = isinstance(params, PenalisedParams)
    # A linear model's levels are wanted as coefficients, and its indicators are sparse.
    most_levels = MOST_LEVELS if is_linear else MOST_DENSE_LEVELS
    is_log = is_linear and params.distribution not in (None, "gaussian", "binomial")
    monotone = params.monotone if isinstance(params, BoostingParams) else {}
    parts: list[Derived] = []
    scores: dict[int, Array] = {}
    for span in spans(sample.columns).values():
        column = sample.columns[span.start]
        if isinstance(column, Word) or (
            isinstance(column, Category) and len(column.levels) > most_levels
        ):
            tokens, scores[len(parts)] = _score_tokens(sample, span, is_log, seed)
            parts.append(tokens)
            continue
        parts.append(Kept(span.start))
        if isinstance(column, Date) and not monotone.get(column.name):
            parts += _calendar(sample.X, span.start, is_linear)
    if all(isinstance(part, Kept) for part in parts):
        return [], sample
    X = np.hstack(
        [scores[at] if at in scores else part.apply(sample.X) for at, part in enumerate(parts)]
    )
    columns = [column for part in parts for column in part.describe(sample.columns[part.source])]
    return parts, replace(sample, X=X, columns=columns)


def _calendar(X: Array, place: int, is_linear: bool) -> list[Calendar]:
    known = X[~np.isnan(X[:, place]), place, None]
    return [
        Calendar(place, part)
        for part, (rows, seconds) in _CALENDAR.items()
        if len(known) >= rows
        and np.ptp(known) >= seconds
        and np.ptp(Calendar(0, part).apply(known))
        # The day of the month acts in steps, which a slope cannot follow.
        if not (is_linear and part == "day")
    ]


def _score_tokens(sample: Sample, span: slice, is_log: bool, seed: int) -> tuple[Tokens, Array]:
    """Fit a ridge regression on which tokens each row has; for one level, that is a shrunk mean."""
    Y = sample.y[:, None].astype(float)
    if sample.classes:
        commonest = np.argsort(-sample.prior, kind="stable")[:_MOST_SCORED_CLASSES]
        Y = np.equal(Y, commonest if len(sample.classes) > 2 else 1).astype(float)
    weight = sample.relative_weight
    bias = weight @ Y / len(Y)
    keys, counts = np.unique(token_keys(sample.X[:, span]), return_counts=True)
    if isinstance(sample.columns[span.start], Word):
        # A word of one row teaches nothing, and may be someone's name.
        keys = keys[(counts > 1) & (keys != NO_WORD)]
    keys = np.append(keys, np.inf)
    floor = max(0.05 * bias[0], 1e-300) if is_log else None
    tokens = Tokens(span.start, span.stop - span.start, keys, np.zeros(0), bias, floor)
    places, is_known = tokens.find(sample.X)
    cells = np.nonzero(is_known)[0], places[is_known]
    has = sparse.csr_array((np.ones(len(cells[0])), cells), shape=(len(Y), len(keys)))

    errors = Y - bias
    splits = split_rows(len(Y), folds=5, groups=sample.groups, seed=seed + 2)
    best, least = (_LEANINGS[0], np.zeros_like(Y)), np.inf
    for leaning in _LEANINGS:
        sums = np.zeros_like(Y)
        for train, test in splits:
            sums[test] = has[test] @ _ridge(has[train], errors[train], weight[train], leaning)
        if (loss := weight @ ((errors - sums) ** 2).sum(axis=1)) >= least:
            break
        best, least = (leaning, sums), loss
    tokens.values = _ridge(has, errors, weight, best[0])
    return tokens, tokens.finish(best[1])


def _ridge(has: sparse.csr_array, Y: Array, weight: Array, leaning: float) -> Array:
    shape, diagonal = (has.shape[1],) * 2, weight @ has + leaning
    normal = LinearOperator(shape, lambda b: (weight * (has @ b)) @ has + leaning * b, dtype=float)
    scaling = sparse.diags_array(1 / diagonal)
    return np.column_stack(
        [cg(normal, (weight * y) @ has, rtol=1e-3, M=scaling, maxiter=50)[0] for y in Y.T]
    )
