"""Decides which candidate to try next, and when to stop."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from fitserve.schemas.params import BoostingParams, SvmParams
from fitserve.training.feasibility import DEFAULT_LANDMARKS, EXACT_KERNEL_ROWS
from fitserve.training.search.portfolio import Shape, portfolio, variations
from fitserve.training.search.trials import Candidate, Stage, Trial

_SCREENED_ROWS = 25_000
_LEAST_RATE = 0.03
# A loss this many times the best one's is of no use to a blend.
_HOPELESS = 1.4
# The search ends when so many variations in a row have together gained less than this share.
_PATIENCE, _LEAST_GAIN = 4, 0.002
_PATIENCE_OF_TUNING = 16
_MOST_TRIALS = 200


class Schedule:
    """On a large table, candidates are first screened on a sample, and only the best see it all."""

    def __init__(
        self,
        shape: Shape,
        stage: Stage,
        algorithms: list[str] | None,
        tuned: Candidate | None,
        seed: int,
    ) -> None:
        self.trials: list[Trial] = []
        self._shape, self._stage, self._random = shape, stage, np.random.default_rng(seed)
        self._fixed: dict[str, Any] = tuned.params if tuned else {}
        self._patience = _PATIENCE_OF_TUNING if tuned else _PATIENCE
        self._shares = (0, 1) if tuned else (0, 0.1, 0.25, 0.5, 1)
        self._waiting = [tuned] if tuned else portfolio(shape, algorithms)
        self._met: set[str] = set()
        self._has_started = False
        self._gains: list[float] = []
        self._mix: Any = None
        self.screens = self.is_screening = shape.folds == 1 and shape.rows > 4 * _SCREENED_ROWS
        self._n_planned = len(self._waiting)

    @property
    def scored(self) -> list[Trial]:
        return sorted((t for t in self.trials if t.status == "scored"), key=lambda t: t.loss)

    @property
    def bar(self) -> float | None:
        """The loss on the first fold past which a candidate is dropped."""
        if not (scored := self.scored):
            return None
        return _HOPELESS * self._stage.judge.loss(scored[0].predicted[self._stage.runs[0]])

    def record(self, trial: Trial) -> None:
        """Keep a trial, and note what it would add to a running blend of the earlier ones."""
        self.trials.append(trial)
        gain, judge = 0.0, self._stage.judge
        if trial.status == "scored":
            own = judge.reduce(trial.predicted)
            self._mix = own if self._mix is None else self._mix
            mixes = np.stack([self._mix + share * (own - self._mix) for share in self._shares])
            losses = judge.losses(mixes, np.arange(len(own)))
            self._mix, gain = mixes[losses.argmin()], 1 - losses.min() / max(losses[0], 1e-300)
        self._gains.append(gain)

    def end_screening(self) -> None:
        """Line up the best of each algorithm for all the rows, and then the others."""
        ranked = [trial.candidate for trial in self.scored if not self._is_hopeless(trial)]
        firsts = {one.algorithm: one for one in reversed(ranked)}.values()
        ranked.sort(key=lambda one: (not one.improves_in_steps, one not in firsts))
        self.is_screening = False
        self._waiting = ranked + self._waiting
        self._n_planned = len(self.trials) + len(self._waiting)

    def next(self, seconds_left: float) -> Candidate | None:
        """Return a candidate, or None if there is none until another trial ends."""
        while candidate := self._waiting.pop(0) if self._waiting else self._vary():
            self._met.add(_identity(candidate))
            candidate = replace(candidate, rows=_SCREENED_ROWS if self.is_screening else None)
            if self._is_worth_trying(candidate, seconds_left):
                self._has_started = True
                sizes = self._size(candidate, seconds_left)
                return replace(candidate, params=candidate.params | sizes)
            self._gains.append(0.0)
        return None

    def _size(self, candidate: Candidate, seconds_left: float) -> dict[str, Any]:
        """Return the parameters that suit the candidate to the rows and the time."""
        shape, params = self._shape, candidate.checked
        if isinstance(params, BoostingParams) and "learning_rate" not in self._fixed:
            seconds = seconds_left if self.screens else min(shape.seconds, seconds_left)
            # Weak trees need more rounds, and on many rows would need more than there may be.
            is_weak = params.splits == "random" or (params.max_leaves or 31) < 10
            least = 0.1 if candidate.rows else _LEAST_RATE * (1 + (is_weak and shape.rows > 5000))
            return {"learning_rate": shape.learning_rate(candidate.rows, max(seconds, 0.1), least)}
        is_kernel = isinstance(params, SvmParams) and params.kernel != "linear"
        if is_kernel and shape.rows > EXACT_KERNEL_ROWS and "landmarks" not in self._fixed:
            return {"landmarks": DEFAULT_LANDMARKS}
        return {}

    def _vary(self) -> Candidate | None:
        """Vary the algorithms that have done best, by turns, for as long as that pays."""
        recent = self._gains[self._n_planned :][-self._patience :]
        is_stale = len(recent) == self._patience and sum(recent) < _LEAST_GAIN
        if self.is_screening or is_stale or len(self._gains) >= _MOST_TRIALS:
            return None
        leaders: dict[str, Candidate] = {}
        for trial in self.scored:
            leaders.setdefault(trial.candidate.algorithm, trial.candidate)
        ranked, turn = list(leaders.values()), len(self._gains) % 2
        for leader in ranked[turn:] + ranked[:turn]:
            for candidate in variations(leader, self._fixed, self._random):
                if _identity(candidate) not in self._met:
                    return candidate
        return None

    def _is_worth_trying(self, candidate: Candidate, seconds_left: float) -> bool:
        if not self._has_started:
            return True
        kin = [t for t in self.trials if t.candidate.algorithm == candidate.algorithm]
        if len(kin) > 1 and all(map(self._is_hopeless, kin)):
            return False
        seconds = [t.seconds for t in kin if t.candidate.rows == candidate.rows]
        share = 0.4 if candidate.improves_in_steps else 1
        if seconds and share * min(seconds) > seconds_left:
            return False
        return self._shape.affords(candidate)

    def _is_hopeless(self, trial: Trial) -> bool:
        return bool(scored := self.scored) and trial.loss > _HOPELESS * scored[0].loss


def _identity(candidate: Candidate) -> str:
    """Boosting's rate follows from the time that is left, and so makes no other candidate."""
    ignored = {"learning_rate"} if candidate.algorithm == "boosting" else set()
    return candidate.algorithm + candidate.checked.model_dump_json(exclude=ignored)
