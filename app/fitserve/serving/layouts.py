"""An answer laid out as a JSON document, or as the columns of a table."""

from typing import Any

import numpy as np
import orjson
import polars as pl

from fitserve.errors import InvalidRequest
from fitserve.scoring.answers import Answer
from fitserve.scoring.arrays import Array
from fitserve.scoring.spelling import spell
from fitserve.tables.levels import as_enum


def as_document(answer: Answer, model: str, version: int) -> dict[str, Any]:
    """Return the fields of a `Prediction`."""
    artifact = answer.artifact
    fields = {"model": model, "version": version, "predictions": answer.values()}
    if len(artifact.targets) > 1:
        fields["targets"] = [target.column.name for target in artifact.targets]
    if classes := artifact.classes:
        assert answer.probabilities is not None
        if answer.top is None:
            fields["classes"], fields["probabilities"] = classes, answer.probabilities
        else:
            fields["top"] = [
                [{"class": classes[at], "probability": p} for at, p in zip(*row, strict=True)]
                for row in zip(answer.top.tolist(), answer.probabilities.tolist(), strict=True)
            ]
        if answer.sets:
            fields["sets"] = answer.sets
        if answer.threshold is not None:
            fields["threshold"], fields["positive_class"] = answer.threshold, classes[1]
    if answer.intervals is not None:
        fields["intervals"] = answer.ends()
    if answer.explanations:
        fields["explanations"] = answer.records()
    fields["warnings"] = answer.warnings
    return fields


def as_table(answer: Answer, *, as_codes: bool = False) -> pl.DataFrame:
    """With `as_codes`, labels that are text come in a dictionary, as a dataset keeps them."""
    artifact, columns = answer.artifact, []
    suffixes = [f"_{target.column.name}" for target in artifact.targets]
    suffixes = suffixes if len(suffixes) > 1 else [""]
    if classes := artifact.classes:
        assert answer.probabilities is not None
        labels = pl.Series(classes, strict=False)
        if as_codes and labels.dtype == pl.String:
            labels = as_enum(labels)
        columns.append(labels.gather(answer.predictions).alias("prediction"))
        if answer.top is None:
            columns += _columns(answer.probabilities, [f"probability_{spell(c)}" for c in classes])
        else:
            for rank, (top, p) in enumerate(
                zip(answer.top.T, answer.probabilities.T, strict=True), 1
            ):
                columns += [labels.gather(top).alias(f"class_{rank}")]
                columns += [pl.Series(f"probability_{rank}", p)]
        if answer.sets:
            columns.append(pl.Series("set", [orjson.dumps(one).decode() for one in answer.sets]))
    else:
        columns += _columns(answer.predictions, [f"prediction{suffix}" for suffix in suffixes])
    for at, suffix in enumerate(suffixes):
        if answer.intervals is not None:
            columns += _columns(answer.intervals[:, at], [f"low{suffix}", f"high{suffix}"])
        if answer.explanations:
            found = answer.explanations[at]
            names = [f"contribution{suffix}_{name}" for name in artifact.reader.names]
            parts = np.column_stack([found.bases, found.contributions])
            columns += _columns(
                np.where(np.isfinite(parts), parts, np.nan), [f"base{suffix}", *names]
            )
    if len({column.name for column in columns}) < len(columns):
        raise InvalidRequest("Two columns of this answer would have one name. Ask for JSON.")
    return pl.DataFrame(columns)


def _columns(numbers: Array, names: list[str]) -> list[pl.Series]:
    pairs = zip(names, numbers.T, strict=True)
    return [pl.Series(name, own, nan_to_null=True) for name, own in pairs]
