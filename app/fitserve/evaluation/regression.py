"""The report on predicted numbers."""

import numpy as np

from fitserve.evaluation.bands import add_lift
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.figures import Figures
from fitserve.schemas.reports import RegressionReport
from fitserve.scoring.arrays import Array


@np.errstate(all="ignore")
def regression_report(
    actual: Array,
    predicted: Array,
    figures: Figures,
    *,
    exposure: Array | None = None,
    size: Array | None = None,
    naive: Array | None = None,
    distribution: Distribution | None = None,
) -> RegressionReport:
    """Score predictions, against `naive` ones or else one rate for each unit of exposure.

    Lift is for each unit of `size`.
    """
    weighting = figures.weighting
    mean = weighting.mean
    scale = np.ones(len(actual)) if exposure is None else exposure
    size = scale if size is None else size
    naive = scale * (mean(actual) / mean(scale)) if naive is None else naive
    squares, naive_squares = (actual - predicted) ** 2, (actual - naive) ** 2

    figures.add_loss("mse", squares, mean(naive_squares))
    low, high = np.sqrt(figures.confidence["mse"] or (np.nan, np.nan))
    figures.add("rmse", np.sqrt(mean(squares)), (low, high), np.sqrt(mean(naive_squares)))
    figures.influence["rmse"] = squares / (2 * np.sqrt(mean(squares)) or 1)
    figures.add_loss("mae", np.abs(actual - predicted), mean(np.abs(actual - naive)))

    scatter = (actual - mean(actual)) ** 2
    if np.ptp(actual) == 0 or not 0 < mean(scatter) < np.inf:
        figures.undefined("r2", "the actual values do not vary")
    else:
        # The share left unexplained is a ratio of two means: the delta method, on its log.
        left = mean(squares) / mean(scatter)
        influence = squares / mean(squares) - scatter / mean(scatter)
        spread = np.exp(weighting.margin(influence)) if left else 1.0
        figures.influence["r2"] = -left * np.nan_to_num(influence)
        interval = 1 - left * spread, 1 - left / spread
        figures.add("r2", 1 - left, interval, 1 - mean(naive_squares) / mean(scatter))

    if distribution:
        own, base = (
            scale * distribution.deviance(actual / scale, mu / scale) for mu in (predicted, naive)
        )
        figures.add_loss("deviance", own.clip(0), mean(base))
    report = RegressionReport(**figures.fields())
    add_lift(report, actual / size, predicted / size, weighting.weights * size)
    return report
