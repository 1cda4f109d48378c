"""From a search's trials to a model, its honest validation, and its leaderboard."""

from dataclasses import dataclass, replace
from math import inf, sqrt
from time import monotonic
from typing import Any

import numpy as np
from msgspec import structs

from fitserve.algorithms.contract import Run, Sample
from fitserve.errors import FitserveError
from fitserve.schemas.algorithms import AUTO
from fitserve.schemas.models import Entry, OwnedInsight
from fitserve.schemas.params import AutoParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target
from fitserve.scoring.columns import Column
from fitserve.scoring.member import Member
from fitserve.training.fitting import Fitted, fit_member
from fitserve.training.plan import Plan
from fitserve.training.rows import Layout
from fitserve.training.search.blending import Blender
from fitserve.training.search.recipe import Recipe, cost_of_one_row
from fitserve.training.search.search import Search
from fitserve.training.search.sharing import Sharing
from fitserve.training.search.staging import judging_family, set_stage
from fitserve.training.search.trials import Stage, Trial
from fitserve.training.validation import HeldOut, validate_on, with_story

# What adding a member's answer to a blend takes, and what finishing one does.
_US_TO_JOIN = 1.2
_US_TO_FINISH = 4.0


@dataclass(frozen=True)
class Blended:
    """A search's blend, in the place of a `Fitted`."""

    blend: Target
    sample: Sample
    params: dict[str, Any]
    warnings: list[str]

    @property
    def member(self) -> Member:
        return self.blend.members[0]

    def as_target(self, column: Column) -> Target:
        return structs.replace(self.blend, column=column)

    def insights(self, target: str | None) -> list[OwnedInsight]:
        return [OwnedInsight(target=target, params=self.params)]

    def verify_stored(self, stored: Target, X: Array) -> None:
        """Each member was checked against its estimator in the process that fitted it."""
        for own, read in zip(self.blend.members, stored.members, strict=True):
            if not np.array_equal(own.score(X[:200]), read.score(X[:200]), equal_nan=True):
                raise FitserveError("A member was stored wrongly. This is a fault in fitserve.")


def search(
    plan: Plan,
    layout: Layout,
    place: int,
    sample: Sample,
    other: Sample | None,
    run: Run,
    sharing: Sharing | None,
) -> tuple[Fitted | Blended, HeldOut | None, list[Entry]] | None:
    """Use the time up to the run's deadline. Return None if the rows are too few to search on."""
    limit = plan.params.seconds
    if not (staged := set_stage(plan, layout, sample)):
        return None
    (stage, summary), column = staged, layout.targets[place]
    searcher, asked = Search(plan, stage, run, sharing), plan.request.validation
    is_auto = isinstance(plan.params, AutoParams)
    # A small share of a large table is not worth half the time. The latest rows are.
    needs_refit = not is_auto or (
        not stage.refits and bool(asked.time or asked.fraction or asked.method == "holdout")
    )
    end = run.deadline - _closing_seconds(stage)
    share = 1.0 if not needs_refit else 0.5 if len(stage.splits) == 1 or asked.time else 0.85
    trials = searcher.try_candidates(monotonic() + share * (end - monotonic()))

    scored = sorted((t for t in trials if t.status == "scored"), key=lambda t: t.candidate.key)
    most_latency = getattr(plan.params, "max_latency_us", None)
    most_latency = most_latency and most_latency / len(layout.targets)
    blend = Blender(
        stage.judge,
        stage.held_out,
        [trial.predicted for trial in scored],
        np.array([sum(map(cost_of_one_row, trial.members[:2])) for trial in scored]),
        np.array([trial.latency_us + _US_TO_JOIN for trial in scored]),
        (most_latency or inf) - _US_TO_FINISH,
        is_single=not is_auto,
        seed=run.seed,
    ).blend()
    weights = {id(trial): float(w) for trial, w in zip(scored, blend.weights, strict=True) if w}
    used = sorted((t for t in scored if id(t) in weights), key=lambda t: -weights[id(t)])
    ranked = sorted(trials, key=lambda trial: trial.loss)
    entries = [_entry(plan, stage, trial, weights.get(id(trial), 0.0), place) for trial in ranked]

    recipe = Recipe(column, stage, used, [weights[id(trial)] for trial in used], blend.sharpness)
    fitted: Fitted | Blended
    if is_auto:
        refitted = searcher.fit_on_all_rows(used, end) if needs_refit else 0
        served, warnings = recipe.serve(most_latency)
        if needs_refit and refitted < len(used):
            warnings.append(
                f"There was no time to fit {len(used) - refitted} of the members again on all "
                "rows, so they lack the held-out ones. Raise `time_limit`."
            )
        params = {"metric": stage.judge.metric, "time_limit": limit}
        fitted = Blended(served, sample, params | judging_family(plan, layout, sample), warnings)
    else:
        winner = used[0].settled
        fitted = fit_member(winner.algorithm, winner.checked, sample, replace(run, deadline=end))
        fitted.fits[0].params = winner.checked.model_dump(exclude={"tune"}) | fitted.fits[0].params
        fitted.fits[0].params |= {"metric": stage.judge.metric, "time_limit": limit}

    if other:
        return fitted, validate_on(plan, fitted.as_target(column), other), entries
    if asked.method == "none":
        return fitted, None, entries
    folds = zip(*(trial.fold_members for trial in used), strict=True)
    parts = [
        (recipe.combine([[m] for m in fold]), rows)
        for fold, rows in zip(folds, stage.runs, strict=False)
    ]
    summary = with_story(
        plan, summary, _tell(len(scored), is_auto=is_auto, is_whole=needs_refit or stage.refits)
    )
    return fitted, HeldOut(stage.held_out, list(parts), summary, blend.honest), entries


def _closing_seconds(stage: Stage) -> float:
    """Estimate what blending, the report and publishing will take."""
    sample = stage.sample
    held_out = len(stage.held_out) * sqrt(sample.n_scores)
    return 0.6 + 0.002 * len(sample.columns) + 2e-5 * held_out + 2e-8 * sample.X.size


def _entry(plan: Plan, stage: Stage, trial: Trial, weight: float, place: int) -> Entry:
    request, alone = plan.request, trial.settled
    fields = request.model_dump(mode="json", exclude_defaults=True, exclude={"promote", "params"})
    fields |= {"target": request.targets[place], "task": plan.task, "algorithm": alone.algorithm}
    if request.algorithm == AUTO:
        fields.pop("multiclass", None)
    return Entry(
        target=request.targets[place] if len(request.targets) > 1 else None,
        algorithm=alone.algorithm,
        params=alone.params,
        status=trial.status,
        error=trial.error,
        by_another_worker=trial.is_remote,
        metric=stage.judge.metric,
        score=trial.score,
        interval=trial.interval,
        rows=trial.candidate.rows or max(len(train) for train, _ in stage.splits),
        fit_seconds=round(trial.seconds, 2),
        latency_us=round(trial.latency_us * len(trial.members), 1)
        if trial.score is not None
        else None,
        weight=weight,
        request=fields | {"params": alone.params},
    )


def _tell(count: int, *, is_auto: bool, is_whole: bool) -> str:
    served = "then learnt from all rows" if is_whole else "did not learn from the held-out rows"
    return (
        "Each row was scored by models that were fitted without it, in a "
        f"{'blend' if is_auto else 'choice'} among {count} candidates that was made on other rows. "
        "Boosting and networks were stopped by all the held-out rows together. "
        f"The served model {served}."
    )
