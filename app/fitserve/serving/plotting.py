"""A stored version's plots."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from threading import Lock

import numpy as np

from fitserve.errors import InvalidRequest, InvalidRows, NotFound, quote, suggest
from fitserve.evaluation.plots.kinds import check_applies
from fitserve.evaluation.plots.material import Material
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import Insight
from fitserve.schemas.reports import PlotKind, RegressionReport, ThemeName
from fitserve.scoring.arrays import Array
from fitserve.serving.assessment import read_source
from fitserve.serving.service import Service
from fitserve.serving.subject import Subject
from fitserve.tables.stored import StoredTable

_POINTS_PLOTTED = 400
_MOST_KEPT = 128
_kept: OrderedDict[Hashable, bytes] = OrderedDict()
_keeping = Lock()


def training_table(service: Service, subject: Subject, caller: Caller) -> StoredTable | None:
    """Return the version's dataset, if it is still there and this key may read it."""
    try:
        return service.open_table(subject.details.dataset, caller)
    except NotFound:
        return None


class Plots:
    """Those of one target. They show no single row unless `draw_for` is used."""

    def __init__(self, service: Service, subject: Subject, target: str | None = None) -> None:
        self._service, self._subject = service, subject
        served, details = subject.served, subject.details
        names = [one.column.name for one in served.artifact.targets]
        _check_known([target] if target is not None else [], names, "target")
        place = names.index(target or names[0])
        report = subject.report
        if isinstance(report, RegressionReport) and report.targets:
            report = report.targets[names[place]]
        insights: dict[str, Insight] = {
            "" if fit.label is None else str(fit.label): fit
            for fit in details.fits or []
            if fit.target in (None, names[place])
        }
        self.material = Material(
            served.artifact,
            place,
            insights or {"": details},
            report,
            lambda: subject.evidence.held_out.get(place),
        )

    def draw(self, kind: PlotKind) -> bytes:
        return self._draw(kind, self.material, "light", None, has_title=True)

    def draw_for(
        self,
        caller: Caller,
        kind: PlotKind,
        theme: ThemeName,
        features: Sequence[str],
        *,
        has_title: bool,
    ) -> bytes:
        """Draw with a dot for each of some rows, as far as this key may see them."""
        if features and kind not in ("effects", "boundary"):
            raise InvalidRequest("`feature` has an effect only on `effects` and `boundary`.")
        _check_known(features, [one.name for one in self._subject.details.features], "feature")
        material = replace(self.material, chosen=tuple(dict.fromkeys(features)), shows_rows=True)
        table = training_table(self._service, self._subject, caller) if kind == "boundary" else None
        return self._draw(kind, material, theme, table, has_title=has_title)

    def _draw(
        self,
        kind: PlotKind,
        material: Material,
        theme: ThemeName,
        table: StoredTable | None,
        *,
        has_title: bool,
    ) -> bytes:
        # Matplotlib would add half a second to every start.
        from fitserve.evaluation.plots.render import render

        served = self._subject.served
        choices = kind, theme, material.target, material.chosen, material.shows_rows, bool(table)
        key = served.name, served.blob, self._subject.threshold, choices, has_title
        if (svg := _kept.get(key)) is None:
            check_applies(kind, material)
            dots = _sample(table, material) if table else None
            svg = render(kind, replace(material, dots=dots), theme, has_title=has_title)
        with _keeping:
            _kept[key] = svg
            _kept.move_to_end(key)
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        return svg


def _sample(table: StoredTable, material: Material) -> Array | None:
    artifact = material.artifact
    columns = [artifact.features[place] for place in material.numbers()[:2]]
    try:
        matrix = read_source(table, [*columns, artifact.targets[material.target].column])
    except InvalidRows:
        return None
    return matrix[np.random.default_rng(0).permutation(len(matrix))[:_POINTS_PLOTTED]]


def _check_known(names: Sequence[str], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise InvalidRequest(f"{quote(name)} is not a {what}. {suggest(name, known)}")
