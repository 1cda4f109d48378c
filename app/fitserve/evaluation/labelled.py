"""The report on a version's predictions for labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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


@dataclass(frozen=True)
class Scored:
    """Rows of one target, with what was predicted for them."""

    actual: Array
    predicted: Array
    """(n_rows, n_classes) probabilities, or (n_rows, 1) numbers."""
    weighting: Weighting
    exposure: Array | None = None

    def report(
        self,
        classes: Sequence[Label] | None,
        decision: Decision,
        distribution: Distribution | None,
        figures: Figures | None = None,
    ) -> AnyReport:
        figures = figures or Figures(self.weighting)
        if classes:
            return classification_report(
                self.actual, classes, figures, probabilities=self.predicted, decision=decision
            )
        return regression_report(
            self.actual,
            self.predicted[:, 0],
            figures,
            exposure=self.exposure,
            distribution=distribution,
        )

    def add_levels(
        self, report: AnyReport, algorithm: str, columns: Sequence[Column], X: Array
    ) -> None:
        """Add actual against expected by level, for the models that are read that way."""
        if (algorithm == "glm" or self.exposure is not None) and self.predicted.shape[1] <= 2:
            scale = 1.0 if self.exposure is None else self.exposure
            rates = self.actual / scale, self.predicted[:, -1] / scale
            report.actual_vs_expected = by_level(columns, X, *rates, self.weighting.weights * scale)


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
