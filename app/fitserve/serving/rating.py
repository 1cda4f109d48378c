"""A linear model's coefficients as a rating table."""

import csv
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import groupby

from fitserve.errors import InvalidRequest
from fitserve.schemas.models import Coefficient, VersionDetails
from fitserve.scoring.spelling import as_cell

_NAMES = ["target", "class", "term", "feature", "level", "is_base"]
_FIGURES = ["estimate", "std_error", "p_value", "relativity", "relativity_low", "relativity_high"]


def rating_table(details: VersionDetails) -> str:
    """Return CSV with a row for each term and for each base level."""
    if not details.coefficients:
        raise InvalidRequest(
            "A rating table needs coefficients: train `glm`, `linear`, `logistic` or `ordinal`."
        )
    has_ratios = any(row.odds_ratio or row.rate_ratio for row in details.coefficients)
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_NAMES + _FIGURES)
    for (target, label), own in groupby(details.coefficients, lambda row: (row.target, row.label)):
        for row, is_base in _with_bases(own, details.reference_levels or {}):
            names = target or details.target, label, row.term, row.feature, row.level, is_base
            ratio = 1.0 if is_base and has_ratios else row.odds_ratio or row.rate_ratio
            figures = row.estimate, row.std_error, row.p_value
            writer.writerow(
                [*map(as_cell, names), *figures, ratio, row.ratio_ci_low, row.ratio_ci_high]
            )
    return text.getvalue()


def _with_bases(
    rows: Iterable[Coefficient], levels: dict[str, str]
) -> Iterator[tuple[Coefficient, bool]]:
    """Put each category's base level before its other levels."""
    bases = {
        name: Coefficient(term=f"{name}={level}", feature=name, level=level, estimate=0.0)
        for name, level in levels.items()
    }
    for row in rows:
        if row.feature in bases:
            yield bases.pop(row.feature), True
        yield row, False
    yield from ((base, True) for base in bases.values())
