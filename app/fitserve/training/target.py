"""Trains and validates the model of one target."""

from dataclasses import dataclass, replace

import numpy as np

from fitserve.algorithms.contract import Run, Sample
from fitserve.errors import InvalidRows, quote, quote_all
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.labelled import Scored
from fitserve.evaluation.suspicion import find_leaks, warn_if_near_perfect
from fitserve.schemas.algorithms import ALGORITHMS, AUTO
from fitserve.schemas.models import Entry
from fitserve.schemas.reports import AnyReport
from fitserve.schemas.training import Decision
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target
from fitserve.training.feasibility import check_range
from fitserve.training.fitting import Fitted
from fitserve.training.importance import permutation_importance
from fitserve.training.plan import Plan
from fitserve.training.rows import Layout, Rows
from fitserve.training.samples import to_sample, to_scored
from fitserve.training.search.outcome import Blended, search
from fitserve.training.search.sharing import Sharing
from fitserve.training.summaries import fit_conformal
from fitserve.training.validation import HeldOut, fit_and_validate, spread_rows

_MOST_TRAINING_ROWS_SCORED = 20_000
_MOST_ROWS_KEPT = 2000
_MOST_CLASSES_KEPT = 100


@dataclass(frozen=True)
class Validated:
    scored: Scored
    places: Array
    """Where each held-out row is among the rows that count."""
    distribution: Distribution | None


@dataclass
class TrainedTarget:
    target: Target
    fitted: Fitted | Blended
    warnings: list[str]
    leaderboard: list[Entry]
    report: AnyReport | None = None
    held_out: Scored | None = None
    """The predictions worth keeping beside the artifact."""
    validated: Validated | None = None


def train_target(
    plan: Plan,
    layout: Layout,
    place: int,
    rows: Rows,
    other: Rows | None,
    run: Run,
    sharing: Sharing | None,
) -> TrainedTarget:
    column = layout.targets[place]
    sample = to_sample(plan, layout, place, rows)
    if not sample.classes:
        if np.ptp(sample.y) == 0:
            raise InvalidRows(
                f"The target {quote(column.name)} is the same in all the rows that count."
            )
        what = quote(column.name) + " for each unit of exposure" * bool(layout.exposure)
        check_range(plan.params, what, sample.y.min(), sample.y.max())
    second = to_sample(plan, layout, place, other) if other else None
    fitted, held_out, leaderboard = _fit(
        plan, layout, place, sample, second, run.part(0, 0.95), sharing
    )
    actual = sample.y * sample.X[:, -1] if layout.exposure else sample.y
    doubts = find_leaks(
        column.name,
        layout.features,
        sample.X,
        actual,
        is_class=bool(sample.classes),
    )
    if sample.counts.sum() < len(sample) / 2:
        doubts.append(
            f"The weights count as frequencies, so {len(sample):,} rows stand for only "
            f"{sample.counts.sum():.3g} cases. If they are relative, set `weight_type` to "
            "`precision`."
        )
    if layout.exposure and plan.request.algorithm == "glm" and "family" not in plan.request.params:
        doubts.append(
            "No `family` was given, so the fit is Gaussian and its effects add up. For "
            "relativities, use `poisson` for counts, and `gamma` or `tweedie` for costs."
        )
    trained = TrainedTarget(fitted.as_target(column), fitted, fitted.warnings + doubts, leaderboard)
    if held_out is None:
        if plan.request.validation.method != "none":
            trained.warnings.append("There are too few rows to validate on, so there is no report.")
        return trained

    scored = to_scored(plan, layout, held_out.sample, held_out.predict(), fitted.member.link)
    distribution = Distribution.of(plan.params.model_dump() | fitted.params)
    assert held_out.sample.places is not None
    trained.validated = Validated(scored, held_out.sample.places, distribution)
    report = trained.report = _report(plan, layout, trained, held_out, trained.validated)
    notes = warn_if_near_perfect(report) + _warn_of_rare_classes(sample) + _warn_if_useless(report)
    if None in report.headline().values():
        undefined = quote_all(name for name, value in report.headline().items() if value is None)
        trained.warnings.append(f"The validation could not compute {undefined}: see its report.")
    report.warnings += doubts + notes
    trained.warnings += notes
    quiet = replace(run.part(1, 1), threads=1, is_final=False)
    trained.target.conformal = fit_conformal(held_out.sample, scored, rows.Y[:, place], quiet)
    if len(sample.classes) == 2:
        trained.held_out = scored
    elif len(sample.classes) <= _MOST_CLASSES_KEPT:
        kept = spread_rows(np.arange(len(held_out.sample)), _MOST_ROWS_KEPT)
        trained.held_out = Scored(
            scored.actual[kept], scored.predicted[kept], scored.weighting.take(kept)
        )
    return trained


def _fit(
    plan: Plan,
    layout: Layout,
    place: int,
    sample: Sample,
    other: Sample | None,
    run: Run,
    sharing: Sharing | None,
) -> tuple[Fitted | Blended, HeldOut | None, list[Entry]]:
    if plan.params.tune and (found := search(plan, layout, place, sample, other, run, sharing)):
        return found
    if plan.request.algorithm == AUTO:
        # The rows are too few to tell candidates apart, and suit a penalised linear model.
        name = "logistic" if sample.classes else "linear"
        request = plan.request.model_copy(update={"algorithm": name})
        plan = replace(
            plan,
            request=request,
            params=ALGORITHMS[name].params.model_validate({"penalty": "ridge"}),
        )
    return *fit_and_validate(plan, sample, other, run), []


@np.errstate(all="ignore")
def _report(
    plan: Plan, layout: Layout, trained: TrainedTarget, held_out: HeldOut, validated: Validated
) -> AnyReport:
    fitted, model = trained.fitted, trained.target
    # After a search, what follows must fit in the time that it left.
    effort = 0.1 if trained.leaderboard else 1.0
    scored, distribution = validated.scored, validated.distribution
    report = scored.report(layout.classes, plan.request, distribution)
    report.validation = held_out.summary
    report.importance = permutation_importance(held_out, plan.request.seed, effort)
    scored.add_levels(report, plan.request.algorithm, layout.features, held_out.sample.X)

    most = int(effort * min(_MOST_TRAINING_ROWS_SCORED, 10**7 // fitted.sample.n_scores))
    seen = fitted.sample.take(spread_rows(np.arange(len(fitted.sample)), most))
    own = to_scored(plan, layout, seen, model.predict(seen.X, seen.offset), fitted.member.link)
    decision = Decision.settled(getattr(report, "threshold", None), plan.request.costs)
    report.training = own.report(layout.classes, decision, distribution).headline()
    report.gap = {
        name: None
        if value is None or (before := report.training.get(name)) is None
        else value - before
        for name, value in report.headline().items()
    }
    return report


def _warn_of_rare_classes(sample: Sample) -> list[str]:
    lone = np.flatnonzero(np.bincount(sample.y) == 1).tolist() if sample.classes else []
    if not lone:
        return []
    return [
        f"Only one row has the class {quote_all(sample.classes[index] for index in lone)}. A model "
        "that is tested on that row has never seen its class, which weighs on the log loss."
    ]


def _warn_if_useless(report: AnyReport) -> list[str]:
    name = next(name for name in ("log_loss", "deviance", "mse") if name in report.confidence)
    own, naive = getattr(report, name), report.baseline[name]
    if own is None or naive is None or own < naive:
        return []
    return [
        f"On held-out rows, `{name}` is no better than that of a model that ignores the features."
    ]
