"""Turns read rows into the answer to a prediction request."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, InvalidRows, TooLarge
from fitserve.schemas.predictions import PredictOptions
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, Label, Target, choose_classes
from fitserve.scoring.conformal import Conformal
from fitserve.scoring.explain import explain, explanation_cost
from fitserve.serving.versions import Served

MOST_PROBABILITIES = 20_000_000
# In multiplications: about a minute of one core.
_EXPLANATION_BUDGET = 5e11
_MOST_CONTRIBUTIONS = 2_000_000


def answer(
    served: Served, X: Array, raw: Callable[[int, int], object], options: PredictOptions
) -> dict[str, Any]:
    """Return the fields of a `Prediction`. `raw` gives a cell's value as the caller sent it."""
    artifact = served.artifact
    warnings = artifact.reader.surprises(X, raw)
    if warnings and options.strict:
        raise InvalidRows(f"{' '.join(warnings)} Without `strict`, such rows are scored.")
    if options.explain:
        _check_explanation_size(artifact, len(X))
    fields: dict[str, Any] = {"model": served.model, "version": served.version}
    explained = None
    if artifact.classes:
        explained = _add_classes(fields, artifact, artifact.classes, X, options)
    else:
        _add_numbers(fields, artifact, X, options)
    if options.explain:
        each = [_explain(artifact, X, place, explained) for place in range(len(artifact.targets))]
        fields["explanations"] = each[0] if len(each) == 1 else list(zip(*each, strict=True))
        if artifact.exposure and not X[:, -1].all():
            warnings.append(
                "An exposure of 0 has no log, so an explanation of such a row may be null."
            )
    fields["warnings"] = warnings
    return fields


def _add_numbers(
    fields: dict[str, Any], artifact: Artifact, X: Array, options: PredictOptions
) -> None:
    if options.threshold is not None or options.top_k:
        raise InvalidRequest("`threshold` and `top_k` have no effect on a regression.")
    numbers = artifact.predict(X)
    is_single = len(artifact.targets) == 1
    if not is_single:
        fields["targets"] = [target.column.name for target in artifact.targets]
    fields["predictions"] = numbers.ravel() if is_single else numbers
    if options.interval:
        features = X[:, : len(artifact.features)]
        intervals = [
            _conformal(target).intervals(
                features, own, options.interval, X[:, -1] if artifact.exposure else None
            )
            for target, own in zip(artifact.targets, numbers.T, strict=True)
        ]
        fields["intervals"] = np.ascontiguousarray(
            intervals[0] if is_single else np.stack(intervals, axis=1)
        )


def _add_classes(
    fields: dict[str, Any],
    artifact: Artifact,
    classes: list[Label],
    X: Array,
    options: PredictOptions,
) -> Array:
    """Add the fields, and return the class that each row's explanation is to be about."""
    threshold = artifact.threshold if options.threshold is None else options.threshold
    if threshold is not None and len(classes) > 2:
        raise InvalidRequest(
            f"`threshold` needs two classes, and this version has {len(classes):,}."
        )
    shown = min(options.top_k or len(classes), len(classes))
    if len(X) * shown > MOST_PROBABILITIES:
        raise TooLarge(
            f"The answer would hold over {MOST_PROBABILITIES:,} probabilities. Send fewer rows, "
            "or set a small `top_k`."
        )
    chosen, top, sets = [], [], []
    step = MOST_PROBABILITIES // len(classes) // (10 if options.top_k else 1)
    for start in range(0, len(X), step):
        probabilities = artifact.predict(X[start : start + step])
        chosen += choose_classes(probabilities, threshold).tolist()
        if options.top_k:
            top += _top(probabilities, classes, shown)
        if options.interval:
            held = _conformal(artifact.targets[0]).sets(probabilities, options.interval)
            sets += [[classes[index] for index in row.nonzero()[0]] for row in held]

    fields["predictions"] = [classes[index] for index in chosen]
    if options.top_k:
        fields["top"] = top
    else:
        fields["classes"], fields["probabilities"] = classes, probabilities
    if options.interval:
        fields["sets"] = sets
    if threshold is not None:
        fields["threshold"], fields["positive_class"] = threshold, classes[1]
    return np.array(chosen if threshold is None else [1] * len(X))


def _top(probabilities: Array, classes: list[Label], count: int) -> list[list[dict[str, Any]]]:
    best = np.sort(np.argpartition(-probabilities, count - 1)[:, :count])
    order = np.argsort(-np.take_along_axis(probabilities, best, 1), kind="stable")
    best = np.take_along_axis(best, order, 1)
    shares = np.take_along_axis(probabilities, best, 1)
    return [
        [{"class": classes[index], "probability": p} for index, p in zip(*row, strict=True)]
        for row in zip(best.tolist(), shares.tolist(), strict=True)
    ]


def _conformal(target: Target) -> Conformal:
    if target.conformal is None:
        raise InvalidRequest(
            "`interval` rests on errors on held-out rows, and this version was not validated. "
            "Train it again with a `validation` method other than `none`."
        )
    return target.conformal


def _check_explanation_size(artifact: Artifact, n_rows: int) -> None:
    width = len(artifact.reader.names) * len(artifact.targets)
    most = max(
        1,
        int(
            min(
                _EXPLANATION_BUDGET / max(1, explanation_cost(artifact)),
                _MOST_CONTRIBUTIONS / width,
            )
        ),
    )
    if n_rows > most:
        raise TooLarge(f"This version explains up to {most:,} rows in one request. Send fewer.")


def _explain(
    artifact: Artifact, X: Array, target: int, classes: Array | None
) -> list[dict[str, Any]]:
    found = explain(artifact, X, target, classes)
    starts = [span.start for span in artifact.reader.spans.values()]
    contributions = np.add.reduceat(found.contributions, starts, axis=1)
    with np.errstate(invalid="ignore"):
        bases = found.scores - found.contributions.sum(axis=1)
    labels = [None] * len(X) if classes is None else [(artifact.classes or [])[k] for k in classes]
    return [
        {
            "base": base,
            "contributions": dict(zip(artifact.reader.names, shares, strict=True)),
            "score": score,
            "class": label,
            "scale": found.scale,
            "method": found.method,
        }
        for base, shares, score, label in zip(
            bases.tolist(), contributions.tolist(), found.scores.tolist(), labels, strict=True
        )
    ]
