"""A linear model's coefficients as a rating table."""

import csv
from io import StringIO

from fitserve.errors import InvalidRequest
from fitserve.schemas.models import Coefficient, VersionDetails
from fitserve.scoring.spelling import parse_number

_HEADER = ["target", "term", "feature", "level", "is_base", "estimate", "std_error", "p_value"]
_HEADER += ["relativity", "relativity_low", "relativity_high"]


def rating_table(details: VersionDetails) -> str:
    """Return CSV with a row for each term and for each base level."""
    if not details.coefficients or (
        details.task == "classification" and len(details.classes or ()) > 2
    ):
        raise InvalidRequest(
            "A rating table needs a linear family, and a number or two classes to predict."
        )
    is_ratio = any(row.odds_ratio or row.rate_ratio for row in details.coefficients)
    rows: list[tuple[Coefficient, bool]] = []
    for target in dict.fromkeys(row.target for row in details.coefficients):
        bases = dict(details.reference_levels or {})
        for row in details.coefficients:
            if row.target != target:
                continue
            if row.feature in bases:
                rows.append((_base(row.feature, bases.pop(row.feature), target, is_ratio), True))
            rows.append((row, False))
        rows += [
            (_base(feature, level, target, is_ratio), True) for feature, level in bases.items()
        ]

    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_HEADER)
    for row, is_base in rows:
        names = row.target or details.target, row.term, row.feature, row.level
        relativity = row.odds_ratio or row.rate_ratio
        figures = (
            row.estimate,
            row.std_error,
            row.p_value,
            relativity,
            row.ratio_ci_low,
            row.ratio_ci_high,
        )
        writer.writerow([*map(_as_text, names), str(is_base).lower(), *figures])
    return text.getvalue()


def _base(feature: str, level: str, target: str | None, is_ratio: bool) -> Coefficient:
    return Coefficient(
        term=f"{feature}={level}",
        feature=feature,
        level=level,
        target=target,
        estimate=0.0,
        rate_ratio=1.0 if is_ratio else None,
    )


def _as_text(value: object) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    text = "" if value is None else str(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and parse_number(text, ".") is None
    return f"'{text}" if is_formula else text
