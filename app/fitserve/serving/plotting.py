"""Gathers what a stored version's plots are drawn from."""

from functools import partial

import numpy as np
from pydantic import TypeAdapter

from fitserve.errors import InvalidRequest, InvalidRows, NotFound, quote, suggest
from fitserve.evaluation.plots.material import Material
from fitserve.registry import models
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import Insight
from fitserve.schemas.reports import AnyReport, RegressionReport
from fitserve.scoring.arrays import Array
from fitserve.serving.assessment import Subject, read_source
from fitserve.serving.service import Service
from fitserve.serving.versions import parse_reference

_REPORT: TypeAdapter[AnyReport | None] = TypeAdapter(AnyReport | None)
_POINTS_PLOTTED = 500


def stored_report(service: Service, reference: str) -> AnyReport | None:
    with service.database.reading() as session:
        record = models.get_version(session, *parse_reference(reference))
        names = {"model": record.model, "version": record.version}
        return _REPORT.validate_python(record.report and record.report | names)


def gather(service: Service, caller: Caller, reference: str, target: str | None) -> Material:
    subject = service.subject(reference)
    served, details = subject.served, subject.details
    names = [one.column.name for one in served.artifact.targets]
    if target is not None and target not in names:
        raise InvalidRequest(f"{quote(target)} is not a target. {suggest(target, names)}")
    place = names.index(target or names[0])
    report = stored_report(service, f"{served.model}@{served.version}")
    if isinstance(report, RegressionReport) and report.targets:
        report = report.targets[names[place]]
    insights: dict[str, Insight] = {
        "" if fit.label is None else str(fit.label): fit
        for fit in details.fits or []
        if fit.target in (None, names[place])
    }
    return Material(
        served.artifact,
        place,
        insights or {"": details},
        report,
        lambda: subject.evidence.held_out.get(place),
        partial(_training_rows, service, caller, subject, place),
    )


def _training_rows(
    service: Service, caller: Caller, subject: Subject, target: int
) -> tuple[Array, Array] | None:
    artifact = subject.served.artifact
    try:
        table = service.open_table(subject.details.dataset, caller)
        matrix = read_source(table, [*artifact.features, artifact.targets[target].column])
    except (NotFound, InvalidRows):
        return None
    rows = np.random.default_rng(0).permutation(len(matrix))[:_POINTS_PLOTTED]
    return matrix[rows, :-1], matrix[rows, -1]
