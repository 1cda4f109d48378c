"""Versions and reports, laid out for reading."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fitserve.cli.output import show_facts, show_table, spell

if TYPE_CHECKING:
    from fitserve.schemas.models import Version
    from fitserve.schemas.reports import ClassificationReport, Report

_MOST_ROWS, _FEW_ROWS, _MOST_IN_A_MATRIX = 40, 10, 6


def abridge(names: Sequence[object], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(label, names[:most])) + rest


def label(value: object) -> str:
    """A class or a parameter is no figure, and is not rounded."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe_exclusions(version: "Version") -> str:
    """Those that the request did not ask to leave out."""
    own = [one for one in version.excluded if "`" not in one.reason]
    return abridge([f"{one.name} ({one.reason})" for one in own])


def show_version(version: "Version", thresholds: dict[str, float]) -> None:
    """`thresholds` are those of the model's aliases."""
    by_type: dict[str, list[str]] = defaultdict(list)
    for feature in version.features:
        by_type[feature.type].append(feature.name)
    tags = version.tags
    show_facts(
        {
            "version": f"{version.model}@{version.version}",
            "aliases": version.aliases,
            "description": version.description,
            "tags": [f"{k}={v}" for k, v in tags.items()] if isinstance(tags, dict) else tags,
            "trained": version.created_at,
            "on": f"{version.rows:,} rows of dataset:{version.dataset}",
            "algorithm": version.algorithm,
            "params": [
                f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={label(value)}"
                for name, value in version.params.items()
                if value is not None
            ],
            "target": version.target,
            "classes": abridge(version.classes or [], 30),
            "threshold": version.threshold,
            **{f"threshold as {alias}": thresholds.get(alias) for alias in version.aliases},
            "weight": version.weight,
            "offset": version.offset,
            "exposure": version.exposure,
            **{f"{kind} features": abridge(names, 100) for kind, names in by_type.items()},
            "left out": describe_exclusions(version),
            "validation": [f"{name} {spell(value)}" for name, value in version.metrics.items()],
            "warnings": " ".join(version.warnings),
        }
    )
    show_table(
        ["target", "class", "term", "estimate", "std error", "p", "ratio"],
        [
            (
                one.target,
                None if one.label is None else label(one.label),
                *(one.term, one.estimate, one.std_error, one.p_value),
                one.odds_ratio or one.rate_ratio,
            )
            for one in version.coefficients or ()
        ],
        title="Coefficients",
        most=_MOST_ROWS,
    )
    entries = version.leaderboard or []
    show_table(
        ["target", "algorithm", "status", entries[0].metric if entries else "", "weight"],
        [(one.target, one.algorithm, one.status, one.score, one.weight or None) for one in entries],
        title="Candidates",
        most=_FEW_ROWS,
    )


def show_headline(report: "Report") -> None:
    title = f"{'Validation' if report.validation else 'Figures'} on {report.rows:,} rows"
    for target, own in (getattr(report, "targets", None) or {"": report}).items():
        expected = getattr(own, "validation_metrics", {})
        show_table(
            ["figure", "value", "95% interval", "baseline", "validation"],
            [
                (name, value, own.confidence[name], own.baseline.get(name), expected.get(name))
                for name, value in own.headline().items()
            ],
            title=f"{title}: {target}" if target else title,
        )


def show_report(report: "Report") -> None:
    from fitserve.schemas.reports import ClassificationReport

    positive, cost = getattr(report, "positive_class", None), getattr(report, "cost", None)
    show_facts(
        {
            "version": f"{report.model}@{report.version}",
            "method": report.validation and report.validation.description,
            "positive class": None if positive is None else label(positive),
            "threshold": getattr(report, "threshold", None),
            "cost": None if cost is None else _count(cost),
            "awaiting outcomes": getattr(report, "pending", None),
        }
    )
    show_headline(report)
    if len(versions := getattr(report, "versions", ())) > 1:
        names = list(dict.fromkeys(name for one in versions for name in one.metrics))
        show_table(
            ["version", "rows", *names],
            [(str(one.version), one.rows, *map(one.metrics.get, names)) for one in versions],
            title="All that served or shadowed",
        )
    if isinstance(report, ClassificationReport):
        _show_classes(report)
    else:
        show_table(
            ["band", "rows", "expected", "actual", "ratio"],
            [
                (at, one.rows, one.expected, one.actual, one.ratio)
                for at, one in enumerate(report.lift or (), 1)
            ],
            title="From the lowest predictions to the highest",
        )
    show_table(
        ["feature", "importance", "std error"],
        [(one.feature, one.importance, one.std_error) for one in report.importance or ()],
        title="Importance",
        most=_FEW_ROWS,
    )


def _show_classes(report: "ClassificationReport") -> None:
    classes, title = report.per_class, "Classes"
    if len(classes) > _MOST_ROWS:
        classes, title = sorted(classes, key=lambda one: one.f1 or 0), "Classes, the weakest first"
    show_table(
        ["class", "precision", "recall", "f1", "rows"],
        [
            (label(one.label), one.precision, one.recall, one.f1, _count(one.support))
            for one in classes
        ],
        title=title,
        most=_MOST_ROWS,
    )
    mistakes = [(one.actual, one.predicted, one.count) for one in report.confusions or ()]
    if matrix := report.confusion_matrix:
        rows = list(zip(map(label, matrix.labels), matrix.counts, strict=True))
        if len(rows) <= _MOST_IN_A_MATRIX:
            show_table(
                ["actual", *(f"as {name}" for name, _ in rows)],
                [(name, *map(_count, counts)) for name, counts in rows],
                title="Confusion",
            )
            return
        mistakes = [
            (actual, rows[place][0], count)
            for at, (actual, counts) in enumerate(rows)
            for place, count in enumerate(counts)
            if count and place != at
        ]
    mistakes.sort(key=lambda one: -one[2])
    show_table(
        ["actual", "predicted", "rows"],
        [(label(one), label(other), _count(n)) for one, other, n in mistakes[:_FEW_ROWS]],
        title="The commonest mistakes",
    )


def _count(weight: float) -> float:
    return int(weight) if weight == int(weight) else weight
