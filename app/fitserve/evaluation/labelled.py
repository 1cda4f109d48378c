"""The report on a version's predictions for labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root

from fitserve.evaluation.bands import by_level
from fitserve.evaluation.classification import classification_report
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.figures import Figures, Weighting, finite
from fitserve.evaluation.regression import regression_report
from fitserve.schemas.reports import AnyReport, RegressionReport
from fitserve.schemas.training import Decision
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import Column
from fitserve.scoring.links import INVERSES, Binary, Link, Mean


@dataclass(frozen=True)
class Scored:
    """Rows of one target, with what was predicted for them."""

    actual: Array
    predicted: Array
    """(n_rows, n_classes) probabilities, or (n_rows, 1) numbers."""
    weighting: Weighting
    exposure: Array | None = None
    offset: Array | None = None
    link: Link | None = None
    """What turns a score into a prediction, which the offset needs."""
    labels: Array | None = None
    """The classes that were predicted, where no one threshold gives them."""

    def take(self, rows: Array) -> "Scored":
        arrays: dict[str, Any] = {
            name: one[rows] for name, one in vars(self).items() if isinstance(one, np.ndarray)
        }
        return replace(self, weighting=self.weighting.take(rows), **arrays)

    def report(
        self,
        classes: Sequence[Label] | None,
        decision: Decision,
        distribution: Distribution | None,
        figures: Figures | None = None,
    ) -> AnyReport:
        figures = figures or Figures(self.weighting)
        if classes:
            report = classification_report(
                self.actual,
                classes,
                figures,
                probabilities=self.predicted,
                predicted=self.labels,
                decision=decision,
            )
            if (naive := self._naive()) is not None and np.isfinite(naive).all():
                by_offset = Scored(self.actual, np.column_stack([1 - naive, naive]), self.weighting)
                report.baseline = by_offset.report(
                    classes, Decision(costs=decision.costs), None
                ).headline()
            return report
        return regression_report(
            self.actual,
            self.predicted[:, 0],
            figures,
            exposure=self.exposure,
            size=self._size(),
            naive=self._naive(),
            distribution=distribution,
        )

    def add_levels(
        self, report: AnyReport, algorithm: str, columns: Sequence[Column], X: Array
    ) -> None:
        """Add actual against expected by level, for the models that are read that way."""
        if (algorithm == "glm" or self.exposure is not None) and self.predicted.shape[1] <= 2:
            scale = self._size()
            rates = self.actual / scale, self.predicted[:, -1] / scale
            report.actual_vs_expected = by_level(columns, X, *rates, self.weighting.weights * scale)

    def _size(self) -> Array:
        """Return what makes a row's target a rate: under a log link, an offset is an exposure."""
        size = np.ones(len(self.actual)) if self.exposure is None else self.exposure
        if self.offset is not None and isinstance(self.link, Mean) and self.link.function == "log":
            return size * np.exp(self.offset)
        return size

    @np.errstate(all="ignore")
    def _naive(self) -> Array | None:
        """Return the means of a model that has the offset, one constant, and no features."""
        offset, link = self.offset, self.link
        if offset is None or not isinstance(link, Mean | Binary):
            return None
        exposure, mean = 1.0 if self.exposure is None else self.exposure, self.weighting.mean
        if link.function == "identity":
            return exposure * (
                offset + mean(self.actual - exposure * offset) / mean(exposure + 0 * offset)
            )

        def means(constant: Array) -> Array:
            return exposure * INVERSES[link.function](offset + constant)

        def excess(constants: Array) -> Array:
            return np.vectorize(lambda constant: mean(means(constant) - self.actual))(constants)

        # The inverse links, unlike the others, only have a mean for scores above 0.
        is_one_sided = link.function in ("inverse", "inverse_squared", "sqrt")
        ends = (
            (1e-12 - offset.min(), 1e12)
            if is_one_sided
            else (-100 - offset.max(), 100 - offset.min())
        )
        return means(find_root(excess, ends).x)


def join_reports(reports: dict[str, AnyReport]) -> AnyReport:
    """Return the one report, or for several targets one that holds them all and their means."""
    first, *others = reports.values()
    if not others:
        return first

    def means(tables: list[dict[str, float | None]]) -> dict[str, float | None]:
        values = np.array([[table.get(name) for name in tables[0]] for table in tables], float)
        return dict(zip(tables[0], map(finite, values.mean(axis=0)), strict=True))

    def ends(name: str) -> list[float] | None:
        # The mean of the ends is the interval for targets that err together, and so is safe.
        intervals = [report.confidence.get(name) for report in reports.values()]
        return None if None in intervals else np.array(intervals).mean(axis=0).tolist()

    return RegressionReport.model_validate(
        means([report.headline() for report in reports.values()])
        | {
            "rows": max(report.rows for report in reports.values()),
            "validation": first.validation,
            "confidence": {name: ends(name) for name in first.confidence},
            "baseline": means([report.baseline for report in reports.values()]),
            "warnings": [
                f"{name}: {text}" for name, one in reports.items() for text in one.warnings
            ],
            "targets": reports,
        }
    )
