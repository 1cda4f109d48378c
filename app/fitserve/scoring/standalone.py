"""Predicts from an exported file, with no server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fitserve.errors import InvalidRows, quote
from fitserve.schemas.base import validate
from fitserve.schemas.predictions import ScoreOptions
from fitserve.scoring.answers import Answer
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, Label
from fitserve.scoring.checks import read_artifact
from fitserve.scoring.entries import Entries
from fitserve.scoring.reader import Rows, match_names

_TABLE = "The table"


@dataclass(frozen=True)
class Prediction:
    predictions: list[Any]
    """For each row, a label or a number; with several targets, a list of numbers."""
    probabilities: Array | None
    """(n_rows, n_classes), in the order of the model's `classes`."""
    warnings: list[str]
    intervals: Array | None
    """(n_rows, 2) low and high ends; with several targets, (n_rows, n_targets, 2)."""
    sets: list[list[Label]] | None
    explanations: list[Any] | None
    """For each row, a record as the server gives it; with several targets, a list of them."""


class Model:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._reader = artifact, artifact.reader
        self.columns: list[str] = self._reader.names
        """The features, then the offset and the exposure: the order of rows given as lists."""
        self.targets = [target.column.name for target in artifact.targets]
        self.classes: list[Label] | None = artifact.classes

    def predict(
        self,
        rows: Any,
        *,
        threshold: float | None = None,
        strict: bool = False,
        interval: float | None = None,
        explain: bool = False,
    ) -> Prediction:
        """Score records, lists, a matrix, a dict of columns, or a pandas or Polars frame."""
        given = {"threshold": threshold, "strict": strict, "interval": interval, "explain": explain}
        options = validate(ScoreOptions, given)
        answer = Answer(self._artifact, self._read(rows), options, is_limited=False)
        return Prediction(
            answer.values() if self.classes else answer.values().tolist(),
            answer.probabilities,
            answer.warnings,
            answer.ends(),
            answer.sets,
            answer.records(),
        )

    def _read(self, rows: Any) -> Rows:
        if isinstance(rows, Mapping) or hasattr(rows, "columns"):
            keys = {str(key): key for key in getattr(rows, "columns", rows)}
            names = match_names(self.columns, keys, _TABLE)
            table = {name: self._column(name, rows[keys[name]]) for name in names}
            return self._reader.from_columns(table, _TABLE)
        if isinstance(rows, str | bytes | PathLike):
            raise InvalidRows("This takes rows, and no file. Read it with pandas or Polars first.")
        is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
        if not ((is_matrix or isinstance(rows, list | tuple)) and len(rows)):
            raise InvalidRows("Give at least one row, in a list, a matrix, a dict or a frame.")
        if is_matrix and self._are_numbers(rows):
            return self._reader.from_matrix(rows)
        return self._reader.from_rows([_plain_row(row) for row in rows])

    def _column(self, name: str, values: Any) -> Array | Sequence[Any]:
        if hasattr(values, "__array__") and np.ndim(values) == 1:
            if self._are_numbers(values):
                return np.asarray(values)
        elif not isinstance(values, list | tuple | range):
            raise InvalidRows(f"{quote(name)} must be one column of values. Put records in a list.")
        if hasattr(values, "notna"):
            # The gap of pandas cannot be compared, even with itself.
            values = values.astype(object).where(values.notna(), None)
        return [_plain(value) for value in values]

    def _are_numbers(self, values: Any) -> bool:
        return self._reader.is_numeric and np.asarray(values).dtype.kind in "fiu"


def load(file: str | PathLike[str] | bytes) -> Model:
    """Open an exported version, from its path or its content, or raise `InvalidModelFile`."""
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    return Model(read_artifact(Entries(content)))


def _plain_row(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {str(name): _plain(value) for name, value in row.items()}
    return [_plain(value) for value in row] if isinstance(row, list | tuple | np.ndarray) else row


def _plain(value: Any) -> Any:
    """Return a value as JSON would carry it."""
    if isinstance(value, np.generic):
        # In nanoseconds, a time would become a whole number.
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, float | date) and value != value:
        return None
    if value is None or isinstance(value, str | int | float | list | dict):
        return value
    return value.isoformat() if isinstance(value, date) else str(value)
