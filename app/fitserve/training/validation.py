"""Fits the served model and the validation's, side by side, and scores the held-out rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fitserve.algorithms.contract import Run, Sample
from fitserve.errors import InvalidRequest, quote
from fitserve.evaluation.splits import Split, split_rows
from fitserve.schemas.reports import ValidationSummary
from fitserve.schemas.training import Validation
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target
from fitserve.training.fitting import Fitted, FoldModel, fit_member
from fitserve.training.plan import Plan
from fitserve.training.pools import find_pools

# `auto` cross-validates up to this many rows, counting a row once for each class of many.
_MOST_FOR_FOLDS = 50_000
_MOST_FOR_KERNEL_FOLDS = 5000
_FEWEST_ROWS = 5
_MOST_PROBABILITIES = 60_000_000
_STORY = (
    "Each row was scored by a model that was prepared, tuned and fitted without it. "
    "The served model was then fitted on all rows."
)


@dataclass(frozen=True)
class HeldOut:
    """Rows, in runs that one model each never saw."""

    sample: Sample
    parts: list[tuple[FoldModel | Target, slice]]
    summary: ValidationSummary
    predicted: Array | None = None
    """If given, `parts` serve only to find the features' importance, and may cover fewer rows."""

    @np.errstate(all="ignore")
    def predict(self) -> Array:
        if self.predicted is not None:
            return self.predicted
        offset = self.sample.offset
        runs = [
            model.predict(self.sample.X[rows], None if offset is None else offset[rows])
            for model, rows in self.parts
        ]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)


def fit_and_validate(
    plan: Plan, sample: Sample, other: Sample | None, run: Run
) -> tuple[Fitted, HeldOut | None]:
    """`other` is the second dataset, if the request names one."""
    splits, summary = ([], None) if other else choose_splits(plan, sample, plan.request.validation)
    workers = min(run.threads, len(splits) + 1)
    progress = [0.0] * (len(splits) + 1)

    def own_run(index: int) -> Run:
        def report(done: float) -> None:
            progress[index] = max(progress[index], done)
            run.report(sum(progress) / len(progress))

        return replace(run, threads=run.threads // workers, is_final=not index, report=report)

    def fit_fold(index: int, train: Array) -> FoldModel:
        return FoldModel.fit(
            plan.request.algorithm, plan.params, sample.take(train), own_run(index)
        )

    tasks: list[Callable[[], Any]] = [
        partial(fit_member, plan.request.algorithm, plan.params, sample, own_run(0)),
        *(partial(fit_fold, index, train) for index, (train, _) in enumerate(splits, 1)),
    ]
    with find_pools().limit(limits=run.threads // workers, user_api="blas"):
        # On few rows the fits are mostly Python, and threads would only fight for its lock.
        pool = ThreadPoolExecutor(workers if len(sample) > 1000 else 1)
        try:
            fitted, *models = pool.map(lambda task: task(), tasks)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    if other:
        model = FoldModel(fitted.member, np.arange(len(sample.classes)), len(sample.classes))
        return fitted, validate_on(plan, model, other)
    if not summary:
        return fitted, None
    most = _MOST_PROBABILITIES // sample.n_scores
    tests = [spread_rows(test, most // len(splits)) for _, test in splits]
    parts: list[Any] = list(zip(models, runs_of(tests), strict=True))
    return fitted, HeldOut(
        sample.take(np.concatenate(tests)), parts, with_story(plan, summary, _STORY)
    )


def validate_on(plan: Plan, model: FoldModel | Target, other: Sample) -> HeldOut:
    description = f"The served model, on the dataset {plan.request.validation.dataset}."
    summary = ValidationSummary(method="holdout", folds=1, description=description)
    other = other.take(spread_rows(np.arange(len(other)), _MOST_PROBABILITIES // other.n_scores))
    return HeldOut(other, [(model, slice(0, len(other)))], summary)


def runs_of(tests: list[Array]) -> list[slice]:
    """Return where each fold's rows are, once all are joined."""
    ends = np.cumsum([0, *map(len, tests)]).tolist()
    return list(map(slice, ends, ends[1:]))


def spread_rows(rows: Array, most: int) -> Array:
    """Return the rows, or a fixed random choice among them if they are too many."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def choose_splits(
    plan: Plan, sample: Sample, asked: Validation
) -> tuple[list[Split], ValidationSummary | None]:
    is_free = not asked.model_dump(exclude_defaults=True)
    if asked.method == "none" or (is_free and len(sample) < _FEWEST_ROWS):
        return [], None
    is_kernel = getattr(plan.params, "kernel", "linear") != "linear"
    is_small = len(sample) * sample.n_scores <= _MOST_FOR_FOLDS
    is_small &= not is_kernel or len(sample) <= _MOST_FOR_KERNEL_FOLDS
    is_cv = asked.method == "cv" or bool(asked.folds)
    is_cv |= asked.method == "auto" and not asked.fraction and is_small
    fraction = None if is_cv else asked.fraction or 0.2
    splits = split_rows(
        len(sample),
        folds=asked.folds or 5,
        fraction=fraction,
        labels=sample.y if sample.classes else None,
        groups=sample.groups,
        times=sample.times,
        seed=plan.request.seed,
    )
    units = f"values of {quote(asked.group or asked.time)}" if asked.group or asked.time else "rows"
    if not splits or (not asked.time and len(splits) < (asked.folds or 1)):
        raise InvalidRequest(
            f"There are too few {units} for this `validation`. Ask for fewer folds, another "
            "fraction, or the method `none`."
        )

    how = f"Cross-validation in {len(splits)} folds"
    if not is_cv:
        how = f"A holdout of {len(splits[0][1]) / len(sample):.0%} of the rows"
    if asked.group:
        how += f", keeping the rows of each {quote(asked.group)} together"
    elif asked.time:
        how += f", always later by {quote(asked.time)} than the rows fitted"
    elif sample.classes:
        how += ", stratified by class"
    method = "cv" if is_cv else "holdout"
    return splits, ValidationSummary(method=method, folds=len(splits), description=f"{how}.")


def with_story(plan: Plan, summary: ValidationSummary, story: str) -> ValidationSummary:
    """Add, to how the rows were split, what was then done with them."""
    if plan.request.costs:
        story += " The threshold was chosen on these same held-out rows."
    return summary.model_copy(update={"description": f"{summary.description} {story}"})
