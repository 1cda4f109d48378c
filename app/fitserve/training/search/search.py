"""Keeps every core busy with a schedule's candidates, until the time or the promise runs out."""

from dataclasses import dataclass
from math import sqrt
from time import monotonic

from fitserve.algorithms.contract import Run
from fitserve.errors import FitFailed
from fitserve.schemas.algorithms import AUTO
from fitserve.schemas.params import AutoParams
from fitserve.schemas.training import Best, Leader
from fitserve.training.plan import Plan
from fitserve.training.search.forks import Forks
from fitserve.training.search.portfolio import Shape
from fitserve.training.search.schedule import Schedule
from fitserve.training.search.sharing import Sharing
from fitserve.training.search.staging import log_family
from fitserve.training.search.trials import Candidate, Order, Stage, Trial

_SEARCH_FIELDS = {"tune", "time_limit", "metric"}
# The share of the time that one candidate may take, where many are to be tried on all rows.
_SHARE_OF_ONE = 0.4
_SHARE_OF_SCREENING = 0.2
_SECONDS_BETWEEN_LOOKS = 0.05


@dataclass(frozen=True)
class Search:
    plan: Plan
    stage: Stage
    run: Run
    sharing: Sharing | None

    def try_candidates(self, deadline: float) -> list[Trial]:
        """Return every trial. At least one is scored, even if that takes past the deadline."""
        started, sharing = monotonic(), self.sharing
        seconds = max(deadline - started, 0.1)
        schedule = self._schedule(seconds)
        with self._forks() as forks:
            while True:
                left = deadline - monotonic()
                is_due = left > 0 or not (schedule.scored or forks)
                if schedule.is_screening and schedule.scored:
                    is_due &= left > (1 - _SHARE_OF_SCREENING) * seconds
                place = forks if len(forks) < forks.slots else sharing
                is_free = place is forks or bool(sharing and sharing.has_vacancy)
                if place is not None and is_free and is_due and (candidate := schedule.next(left)):
                    place.start(self._order(candidate, schedule, seconds, left))
                    continue
                if (
                    schedule.is_screening
                    and schedule.scored
                    and not (is_due and len(forks) == forks.slots)
                ):
                    schedule.end_screening()
                    continue
                if not (forks or (sharing and sharing.is_busy)):
                    break
                ended = forks.collect(_SECONDS_BETWEEN_LOOKS, is_patient=not schedule.scored)
                for trial in ended + (sharing.collect(self.stage) if sharing else []):
                    schedule.record(trial)
                    self._announce(schedule.scored)
                self.run.report(min(1, (monotonic() - started) / seconds))
        if not schedule.scored:
            errors = (trial.error for trial in schedule.trials if trial.error)
            raise FitFailed(next(errors, "No candidate gave finite predictions."))
        return schedule.trials

    def fit_on_all_rows(self, trials: list[Trial], deadline: float) -> int:
        """Replace the trials' members, as far as the time allows, and count those replaced."""
        slowest_last = sorted(trials, key=lambda trial: trial.seconds)
        waiting = list({trial.settled.key: trial.settled for trial in slowest_last}.values())
        members = {}
        with self._forks() as forks:
            while forks or (waiting and monotonic() < deadline):
                while waiting and len(forks) < forks.slots:
                    left = deadline - monotonic()
                    forks.start(Order(waiting.pop(), 0.8 * left, left, is_refit=True))
                for found in forks.collect(_SECONDS_BETWEEN_LOOKS):
                    members[found.candidate.key] = found.members
        for trial in trials:
            trial.members = members.get(trial.settled.key) or trial.members
        return sum(bool(members.get(trial.settled.key)) for trial in trials)

    def _forks(self) -> Forks:
        # Tuning ends with a fit in this very process, and the next target's search follows it.
        has_fitted = self.plan.request.algorithm != AUTO and len(self.plan.request.targets) > 1
        return Forks(self.stage, self.run, may_use_threads=not has_fitted)

    def _schedule(self, seconds: float) -> Schedule:
        sample, splits, params = self.stage.sample, self.stage.splits, self.plan.params
        shape = Shape(
            rows=max(len(train) for train, _ in splits),
            features=len(sample.columns),
            scores=sample.n_scores,
            folds=len(splits),
            has_classes=bool(sample.classes),
            log_family=log_family(self.stage),
            has_offset=sample.offset is not None,
            seconds=_SHARE_OF_ONE * seconds,
        )
        if isinstance(params, AutoParams):
            return Schedule(shape, self.stage, params.algorithms, None, self.run.seed)
        request = self.plan.request
        given = {k: v for k, v in request.params.items() if k not in _SEARCH_FIELDS}
        return Schedule(shape, self.stage, None, Candidate(request.algorithm, given), self.run.seed)

    def _order(
        self, candidate: Candidate, schedule: Schedule, seconds: float, left: float
    ) -> Order:
        share = 1.0 if schedule.screens else _SHARE_OF_ONE
        allowed = min((_SHARE_OF_SCREENING / 3 if candidate.rows else share) * seconds, left)
        # A fit that heeds its deadline has yet to be scored and sent.
        closing = 0.1 + 3e-6 * len(self.stage.held_out) * sqrt(self.stage.sample.n_scores)
        most = min(1.5 * allowed + 0.5, left)
        return Order(candidate, min(allowed, 0.88 * most - closing), most, schedule.bar)

    def _announce(self, scored: list[Trial]) -> None:
        leaders: dict[str, Leader] = {}
        for trial in scored:
            name = trial.candidate.algorithm
            leaders.setdefault(name, Leader(algorithm=name, score=trial.score))
        if ranked := list(leaders.values()):
            metric = self.stage.judge.metric
            best = Best(**dict(ranked[0]), metric=metric, candidates=len(scored), leaders=ranked)
            self.run.announce(best.model_dump())
