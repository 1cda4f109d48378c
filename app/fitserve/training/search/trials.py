"""The trial of one candidate on a search's folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from math import inf
from time import monotonic, perf_counter
from typing import Any, Literal

import numpy as np
from msgspec import Struct, field

from fitserve.algorithms.contract import Run, Sample
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.labelled import Scored
from fitserve.evaluation.splits import Split
from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.schemas.params import Params
from fitserve.schemas.training import Decision
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target, finish
from fitserve.scoring.links import Mean
from fitserve.scoring.member import Member
from fitserve.storage import digest_of
from fitserve.training.fitting import Fitted, fit_member, fit_members_together
from fitserve.training.search.judge import Judge
from fitserve.training.validation import runs_of, spread_rows

# Trials travel as JSON, which has no infinity.
_WORST = 1e300
_FOLDS_IN_A_REFIT = 1.4
_ROWS_VERIFIED = 200
# The folds' models are kept for as many rows as the importance of features needs.
_ROWS_FOR_IMPORTANCE = 1000
_FEWEST_ROWS_TO_DROP_BY = 200


class Candidate(Struct, frozen=True):
    algorithm: str
    params: dict[str, Any] = {}
    rows: int | None = None
    """Tries it on just so many of the rows."""

    @property
    def key(self) -> str:
        return repr((self.algorithm, sorted(self.params.items()), self.rows))

    @property
    def checked(self) -> Params:
        return ALGORITHMS[self.algorithm].params.model_validate(self.params)

    @property
    def improves_in_steps(self) -> bool:
        """Such a fit heeds a deadline."""
        return hasattr(import_module(f"fitserve.algorithms.{self.algorithm}"), "fit_together")


@dataclass(frozen=True)
class Stage:
    """What all the trials of a search share."""

    sample: Sample
    splits: list[Split]
    held_out: Sample
    """The test rows of the splits, in their order."""
    truth: Scored
    judge: Judge
    distribution: Distribution | None
    floor: float | None
    refits: bool
    """Whether a trial also fits all rows, if its folds' models are not to be a bag."""

    @cached_property
    def digest(self) -> str:
        """Tells whether another worker, perhaps of another release, has set the same stage."""
        rows = b"".join(test.tobytes() for _, test in self.splits)
        return digest_of(version("fitserve").encode() + rows + self.held_out.y.tobytes())

    @property
    def runs(self) -> list[slice]:
        return runs_of([test for _, test in self.splits])


class Order(Struct, frozen=True):
    candidate: Candidate
    seconds: float
    """After which a fit that improves in steps settles for what it has."""
    most_seconds: float
    """After which any fit is stopped."""
    bar: float | None = None
    """The loss on the first fold past which the others are not worth fitting."""
    is_refit: bool = False
    """Whether to fit all the rows, and nothing else."""


class Trial(Struct):
    candidate: Candidate
    status: Literal["scored", "dropped", "stopped", "failed"]
    seconds: float = 0.0
    error: str | None = None
    is_remote: bool = False
    chosen: dict[str, Any] = {}
    """The parameters that its fits settled."""
    predicted: np.ndarray = field(default_factory=lambda: np.zeros(0))
    loss: float = _WORST
    score: float | None = None
    interval: tuple[float, float] | None = None
    members: list[Member] = []
    """What would be served."""
    fold_members: list[Member] = []
    """Those of the first folds."""
    latency_us: float = 0.0
    """Of one of `members`."""

    @property
    def settled(self) -> Candidate:
        return Candidate(self.candidate.algorithm, self.candidate.params | self.chosen)


def carry_out(order: Order, stage: Stage, run: Run) -> Trial:
    candidate, sample, params = order.candidate, stage.sample, order.candidate.checked
    is_bag = ALGORITHMS[candidate.algorithm].is_bagged and run.multiclass != "one_vs_rest"
    refits = stage.refits and not is_bag
    share = len(stage.splits) / (len(stage.splits) + _FOLDS_IN_A_REFIT * refits)
    multiclass, deadline = _multiclass(candidate, run), monotonic() + share * order.seconds
    run = replace(run, is_final=False, multiclass=multiclass, deadline=deadline)
    if order.is_refit:
        member = _take_member(fit_member(candidate.algorithm, params, sample, run), stage)
        return Trial(candidate, "scored", members=[member])

    tests = [stage.held_out.take(rows) for rows in stage.runs]
    if not candidate.improves_in_steps:
        # Its folds come one after another, and must all be alike.
        run = replace(run, deadline=inf)
    trains = (sample.take(_some(train, sample, candidate.rows)) for train, _ in stage.splits)
    is_together = candidate.improves_in_steps and run.multiclass != "one_vs_rest"
    if is_together:
        fits = iter(
            fit_members_together(
                candidate.algorithm, params, [*zip(trains, tests, strict=True)], run
            )
        )
    else:
        fits = (fit_member(candidate.algorithm, params, train, run) for train in trains)

    trial, parts = Trial(candidate, "scored"), []
    for fitted, test in zip(fits, tests, strict=True):
        member = _take_member(fitted, stage)
        with np.errstate(all="ignore"):
            parts.append(finish(member.predict(test.X, test.offset), 1, stage.floor))
        is_telling = len(parts) == 1 < len(tests) and len(test) >= _FEWEST_ROWS_TO_DROP_BY
        if is_telling and not is_together and stage.judge.loss(parts[0]) > (order.bar or inf):
            return Trial(candidate, "dropped")
        if sum(map(len, parts[:-1])) < _ROWS_FOR_IMPORTANCE:
            trial.fold_members.append(member)
        trial.members = [*trial.members, member] if is_bag else [member]
    if is_together:
        trial.chosen = {k: v for k, v in fitted.fits[0].params.items() if v is not None}
    if refits:
        whole = fit_member(
            candidate.algorithm, trial.settled.checked, sample, replace(run, deadline=inf)
        )
        trial.members = [_take_member(whole, stage)]
    trial.predicted = np.concatenate(parts)
    _add_figures(trial, stage)
    return trial


def time_one_row(model: Member | Target, sample: Sample) -> float:
    """Return the median microseconds, over some rows."""
    seconds = []
    with np.errstate(all="ignore"):
        for row in np.linspace(0, len(sample) - 1, 31, dtype=int).tolist():
            X = sample.X[row : row + 1]
            offset = None if sample.offset is None else sample.offset[row : row + 1]
            started = perf_counter()
            model.predict(X, offset)
            seconds.append(perf_counter() - started)
    return float(np.median(seconds)) * 1e6


def _multiclass(candidate: Candidate, run: Run) -> Any:
    choices = ALGORITHMS[candidate.algorithm].multiclass
    if run.multiclass is None or run.multiclass in choices:
        return run.multiclass
    return next(iter(choices), None)


def _some(rows: Array, sample: Sample, most: int | None) -> Array:
    """Return at most about so many of the rows, with every class among them."""
    if most is None:
        return rows
    firsts: Any = np.unique(sample.y[rows], return_index=True)[1] if sample.classes else []
    return np.union1d(spread_rows(rows, most), rows[firsts])


def _take_member(fitted: Fitted, stage: Stage) -> Member:
    X = fitted.sample.X
    fitted.verify(fitted.member, X[spread_rows(np.arange(len(X)), _ROWS_VERIFIED)])
    member, sample = fitted.member, fitted.sample
    is_log = isinstance(member.link, Mean) and member.link.function == "log"
    if is_log and stage.floor is not None and sample.offset is None:
        # One far-out row would otherwise get an answer of any size, and swamp the whole blend.
        member.link = Mean("log", ceiling=float(sample.y.max()))
    return member


@np.errstate(all="ignore")
def _add_figures(trial: Trial, stage: Stage) -> None:
    if not np.isfinite(trial.predicted).all():
        trial.status = "dropped"
        return
    truth = stage.truth
    totals = (
        trial.predicted if truth.exposure is None else trial.predicted * truth.exposure[:, None]
    )
    scored = replace(truth, predicted=totals, offset=None)
    report = scored.report(stage.sample.classes, Decision(), stage.distribution)
    trial.loss, trial.score = stage.judge.loss(trial.predicted), getattr(report, stage.judge.metric)
    trial.loss = min(trial.loss, _WORST)
    trial.interval = report.confidence[stage.judge.metric]
    trial.latency_us = time_one_row(trial.members[0], stage.held_out)
