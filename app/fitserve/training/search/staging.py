"""Sets a search up: its folds, its loss, and what it may assume of the target."""

from typing import Any

import numpy as np

from fitserve.algorithms.contract import Sample
from fitserve.algorithms.tuning import keep_every_class
from fitserve.evaluation.deviance import Distribution
from fitserve.schemas.algorithms import AUTO
from fitserve.schemas.params import Metric
from fitserve.schemas.reports import ValidationSummary
from fitserve.schemas.training import Validation
from fitserve.training.plan import Plan
from fitserve.training.rows import Layout
from fitserve.training.samples import to_scored
from fitserve.training.search.judge import Judge
from fitserve.training.search.trials import Stage
from fitserve.training.validation import choose_splits, spread_rows

# Folds are affordable up to so many rows, times ten more than their columns, for each second.
_CELLS_A_SECOND = 45_000
_FEW_ROWS = 1500
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 1000, 50_000
_MOST_PROBABILITIES = 3_000_000
_SKEWED = 1.0


def set_stage(plan: Plan, layout: Layout, sample: Sample) -> tuple[Stage, ValidationSummary] | None:
    """Return None if the rows are too few to hold any out."""
    asked = plan.request.validation
    is_asked = bool(asked.folds or asked.fraction) or asked.method in ("cv", "holdout")
    if asked.dataset or not is_asked:
        asked = _choose_validation(sample, asked, plan.params.seconds / len(layout.targets))
    splits, summary = choose_splits(plan, sample, asked)
    splits = keep_every_class(sample, splits)
    if not (splits and summary):
        return None
    most = max(_MOST_PROBABILITIES // sample.n_scores, 1000) // len(splits)
    splits = [(train, spread_rows(test, most)) for train, test in splits]
    held_out = sample.take(np.concatenate([test for _, test in splits]))

    family = judging_family(plan, layout, sample)
    distribution = Distribution.of(family)
    metric: Metric = "log_loss" if sample.classes else "deviance" if family else "rmse"
    floor = None
    if plan.request.algorithm == AUTO and not sample.classes and sample.y.min() >= 0:
        # A deviance is infinite at a mean of 0.
        floor = 1e-3 * float(np.average(sample.y, weights=sample.weight)) if family else 0.0
    truth = to_scored(plan, layout, held_out, np.zeros((len(held_out), 1)), None)
    judge = Judge(plan.params.metric or metric, truth, distribution)
    is_partition = len(splits) > 1 and sample.times is None
    refits = is_partition and plan.request.algorithm == AUTO
    return Stage(sample, splits, held_out, truth, judge, distribution, floor, refits), summary


def judging_family(plan: Plan, layout: Layout, sample: Sample) -> dict[str, Any]:
    """Return the family whose deviance the search goes by, if it does."""
    params = plan.params
    if sample.classes:
        return {}
    if params.distribution not in (None, "gaussian"):
        is_count = params.distribution == "negative_binomial"
        power = getattr(params, "power", None) or 1.5
        return {"family": "poisson" if is_count else params.distribution, "power": power}
    is_rate = layout.exposure and plan.request.algorithm == AUTO and sample.y.min() >= 0
    if params.metric != "deviance" and (params.metric or not is_rate):
        return {}
    totals = sample.y * sample.X[:, -1] if layout.exposure else sample.y
    is_count = np.allclose(totals, totals.round()) and totals.min() == 0
    return {"family": "poisson"} if is_count else {"family": "tweedie", "power": 1.5}


def log_family(stage: Stage) -> dict[str, Any] | None:
    """Return a family with a log link, if the target looks as if it wanted one."""
    sample = stage.sample
    if stage.floor is None or (sample.offset is not None and np.abs(sample.offset).max() > 30):
        return None
    centred = (sample.y - sample.y.mean()) / sample.y.std()
    if np.mean(centred**3) < _SKEWED and not stage.distribution and sample.offset is None:
        return None
    is_tweedie = stage.distribution and stage.distribution.family == "tweedie"
    return {"family": "tweedie", "power": 1.5} if is_tweedie else {"family": "poisson"}


def _choose_validation(sample: Sample, asked: Validation, seconds: float) -> Validation:
    kept = asked.model_dump(include={"group", "time"})
    if asked.time:
        return Validation(**kept, fraction=0.25)
    if len(sample) * (len(sample.columns) + 10) > _CELLS_A_SECOND * seconds and len(sample) > 3000:
        held = np.clip(len(sample) / 10, _FEWEST_HELD_OUT, _MOST_HELD_OUT).item()
        return Validation(**kept, fraction=min(0.2, held / len(sample)))
    units = len(sample) if sample.groups is None else len(np.unique(sample.groups))
    folds = min(8 if len(sample) <= _FEW_ROWS else 5, units)
    return Validation(**kept, folds=folds) if units > 1 and len(sample) >= 5 else Validation(**kept)
