"""From a request and its dataset to everything that a version holds."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from math import inf
from platform import python_version
from time import monotonic
from typing import Any

import numpy as np

from fitserve.algorithms.contract import Run
from fitserve.algorithms.encoding import MOST_LEVELS
from fitserve.errors import InvalidRequest, quote
from fitserve.evaluation.evidence import Evidence, hash_rows
from fitserve.evaluation.labelled import join_reports
from fitserve.evaluation.ranking import break_even
from fitserve.processes import count_cores
from fitserve.schemas.models import Insight, OwnedInsight, VersionDetails
from fitserve.schemas.params import SvmParams
from fitserve.schemas.reports import AnyReport, ClassificationReport
from fitserve.schemas.training import TrainRequest
from fitserve.scoring.archive import dump_artifact, load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category
from fitserve.tables.stored import StoredTable
from fitserve.training.feasibility import DEFAULT_LANDMARKS, EXACT_KERNEL_ROWS, check_size
from fitserve.training.outcome import Trained
from fitserve.training.plan import Plan, check_validation_dataset, find_reference, make_plan
from fitserve.training.profiling import make_profile
from fitserve.training.rival import Rival, judge
from fitserve.training.rows import DatasetRows, Layout
from fitserve.training.samples import to_sample
from fitserve.training.search.forks import Forks
from fitserve.training.search.sharing import Sharing
from fitserve.training.search.staging import set_stage
from fitserve.training.search.trials import time_one_row
from fitserve.training.summaries import piece_background, typical_row
from fitserve.training.target import TrainedTarget, train_target
from fitserve.training.validation import spread_rows

LIBRARIES = {"python": python_version()} | {
    name: version(name)
    for name in ("fitserve", "lightgbm", "numba", "numpy", "polars", "scikit-learn", "scipy")
}
_SHOWN_AS_ASKED = {"algorithm", "target", "weight", "offset", "exposure"}
_SHOWN_AS_ASKED |= {"seed", "description", "tags"}
_ROWS_VERIFIED = 1000
_MOST_COEFFICIENTS = 50_000


def train(
    request: TrainRequest,
    table: StoredTable,
    validation_table: StoredTable | None = None,
    report_progress: Callable[[float], None] = lambda _: None,
    announce: Callable[[dict[str, Any]], None] = lambda _: None,
    sharing: Sharing | None = None,
    rival: Rival | None = None,
) -> Trained:
    started = monotonic()
    plan = make_plan(request, table.facts)
    layout, rows = DatasetRows(plan, table).learn()
    other = None
    if validation_table:
        check_validation_dataset(plan, table.facts, validation_table.facts)
        other = DatasetRows(plan, validation_table).read(layout)
    plan, run = _settle(plan, layout, len(rows.X), report_progress)
    run = replace(run, announce=announce)

    count = len(layout.targets)
    # A search's time is for the whole job, and each target gets an equal share of what is left.
    end = started + plan.params.seconds if plan.params.tune else inf
    targets = []
    for place in range(count):
        own = run.part(place / count, (place + 1) / count)
        own = replace(own, deadline=monotonic() + (end - monotonic()) / (count - place))
        targets.append(
            train_target(plan, layout, place, rows, other, own, sharing if count == 1 else None)
        )
    first = targets[0].fitted
    has_target = ~np.isnan(rows.Y[:, 0])
    evidence = Evidence(
        np.sort(hash_rows(rows.X, rows.Y[:, 0])[has_target]),
        {place: one.held_out for place, one in enumerate(targets) if one.held_out},
        np.sort(hash_rows(rows.X, np.zeros(len(rows.X)))[has_target]),
        np.zeros(0) if rows.group_keys is None else np.unique(rows.group_keys),
        np.zeros(0) if rows.times is None else rows.times.max(keepdims=True),
    )
    reports = {one.target.column.name: one.report for one in targets if one.report}
    report = join_reports(reports) if len(reports) == count else None
    warnings = list(rows.warnings)
    for one in targets:
        prefix = f"{one.target.column.name}: " if count > 1 else ""
        warnings += [prefix + warning for warning in one.warnings]
    if other and report:
        report.warnings += other.warnings + evidence.warn_of_seen_rows(other.X, other.Y[:, 0])

    artifact = Artifact(
        layout.features,
        [one.target for one in targets],
        layout.classes,
        _threshold(plan, layout, report),
        layout.offset,
        layout.exposure,
        typical_row(layout.inputs, rows.X),
        piece_background(first.sample, first.member, request.seed),
    )
    frequencies = rows.weight if layout.weight and not plan.has_precision_weights else None
    held_out = [one.validated.scored for one in targets if one.validated] if report else []
    artifact.profile = make_profile(artifact, rows, frequencies, held_out)
    content = dump_artifact(artifact)
    for one, stored in zip(targets, load_artifact(content).targets, strict=True):
        X = one.fitted.sample.X
        one.fitted.verify_stored(stored, X[spread_rows(np.arange(len(X)), _ROWS_VERIFIED)])

    details = _describe(plan, artifact, targets, report, table.facts.id, len(rows.X), warnings)
    fields, source = details.model_dump(mode="json"), (validation_table or table, other or rows)
    return Trained(
        content,
        evidence.dump(),
        fields,
        report.model_dump(mode="json") if report else None,
        judge(rival, request, fields, targets, *source) if rival else None,
    )


def assist(request: TrainRequest, table: StoredTable, sharing: Sharing) -> None:
    """Set the stage of another worker's search, and run trials for it until stopped."""
    plan = make_plan(request, table.facts)
    if len(request.targets) > 1:
        return
    layout, rows = DatasetRows(plan, table).learn()
    plan, run = _settle(plan, layout, len(rows.X), lambda _: None)
    if staged := set_stage(plan, layout, to_sample(plan, layout, 0, rows)):
        with Forks(staged[0], run) as forks:
            sharing.assist(staged[0], forks)


def _settle(
    plan: Plan, layout: Layout, n_rows: int, report: Callable[[float], None]
) -> tuple[Plan, Run]:
    """Finish the checks and choices that had to wait for the rows."""
    request, params, n_classes = plan.request, plan.params, len(layout.classes or ())
    plan.check_classes(n_classes)
    check_size(request, params, n_rows, n_classes)
    if isinstance(params, SvmParams) and params.kernel != "linear" and n_rows > EXACT_KERNEL_ROWS:
        params = params.model_copy(update={"landmarks": params.landmarks or DEFAULT_LANDMARKS})
    for column in layout.features:
        is_scored = isinstance(column, Category) and len(column.levels) > MOST_LEVELS
        if is_scored and column.name in request.reference_levels:
            raise InvalidRequest(
                f"`reference_levels` has no effect on {quote(column.name)}: past {MOST_LEVELS:,} "
                "levels, a category is one score and has no coefficient for each level."
            )
    references = {
        column.name: find_reference(column, request.reference_levels[column.name])
        for column in layout.features
        if isinstance(column, Category) and column.name in request.reference_levels
    }
    run = Run(
        seed=request.seed,
        threads=count_cores(),
        multiclass=plan.multiclass(n_classes),
        normalize=request.normalize or "softmax",
        reference_levels=references,
        report=report,
    )
    return replace(plan, params=params), run


def _threshold(plan: Plan, layout: Layout, report: AnyReport | None) -> float | None:
    if len(layout.classes or ()) != 2:
        return None
    if isinstance(report, ClassificationReport):
        return report.threshold
    request = plan.request
    if request.costs:
        return break_even(request.costs)
    return 0.5 if request.threshold is None else request.threshold


def _describe(
    plan: Plan,
    artifact: Artifact,
    targets: list[TrainedTarget],
    report: AnyReport | None,
    dataset: str,
    rows: int,
    warnings: list[str],
) -> VersionDetails:
    request, n_classes = plan.request, len(artifact.classes or ())
    fits: list[OwnedInsight] = []
    for one in targets:
        fits += one.fitted.insights(one.target.column.name if len(targets) > 1 else None)
    insight = {name: getattr(fits[0], name) for name in Insight.model_fields}
    chosen = {
        name: value if all(fit.params.get(name, value) == value for fit in fits) else None
        for name, value in fits[0].params.items()
    }
    if len(fits) > 1:
        coefficients = [row for fit in fits for row in fit.coefficients or []]
        insight = {
            "coefficients": coefficients if 0 < len(coefficients) <= _MOST_COEFFICIENTS else None,
            "reference_levels": fits[0].reference_levels,
            "fits": [fit.model_copy(update={"coefficients": None}) for fit in fits],
        }
    leaderboard = [entry for one in targets for entry in one.leaderboard]
    latencies = (time_one_row(one.target, one.fitted.sample) for one in targets)
    return VersionDetails(
        **insight,
        **request.model_dump(include=_SHOWN_AS_ASKED),
        task=plan.task,
        params=plan.params.model_dump() | chosen,
        leaderboard=leaderboard or None,
        latency_us=round(sum(latencies), 1) if leaderboard else None,
        classes=artifact.classes,
        multiclass=plan.multiclass(n_classes),
        normalize=plan.normalize(n_classes),
        threshold=artifact.threshold,
        features=plan.features,
        excluded=plan.excluded,
        dataset=dataset,
        rows=rows,
        metrics=report.headline() if report else {},
        warnings=warnings,
        request=request.model_dump(mode="json", exclude_defaults=True),
        libraries=LIBRARIES,
    )
