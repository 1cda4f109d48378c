"""What is noted of one version's answers until it is written to the log."""

from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from fitserve.registry.log import Totals
from fitserve.scoring.arrays import Array
from fitserve.serving.answers import Answer

TIME = pl.Datetime("us", "UTC")
# What Python's objects take for a request, and for a row.
_BYTES_OF_A_REQUEST, _BYTES_OF_A_ROW = 400, 80


class Keeping(NamedTuple):
    """What a request asks to have kept."""

    ids: list[str]
    inputs: list[str] | None
    """Each row's raw values, as a JSON object."""
    at: float
    is_shadow: bool


@dataclass(slots=True)
class Notebook:
    totals: Totals = field(default_factory=Totals)
    frames: list[pl.DataFrame] = field(default_factory=list)
    rows: int = 0
    """Of predictions that are to be kept."""
    size: int = 0
    """Roughly, the bytes that those take."""
    _loose: list[tuple[Keeping, Array, float | None, Array | None]] = field(default_factory=list)

    def count(self, answer: Answer) -> None:
        artifact, outputs = answer.artifact, answer.outputs
        if artifact.profile:
            if (counts := self.totals.counts) is None:
                counts = self.totals.counts = artifact.signals.new_counts()
            if outputs is None:
                outputs = answer.predictions.astype(np.float64)[:, None]
            artifact.signals.count(answer.X, outputs, artifact.profile.edges, counts)

    def keep(self, answer: Answer, keeping: Keeping) -> int:
        """Return the bytes that it takes."""
        artifact, outputs, ids = answer.artifact, answer.outputs, keeping.ids
        assert outputs is not None
        has_scales = artifact.offset or artifact.exposure
        scales = answer.X[:, len(artifact.features) :].copy() if has_scales else None
        self._loose.append((keeping, outputs, answer.threshold, scales))
        size = _BYTES_OF_A_REQUEST + outputs.nbytes + len(ids) * (_BYTES_OF_A_ROW + len(ids[0]))
        size += sum(map(len, keeping.inputs)) if keeping.inputs else 0
        self.rows += len(ids)
        self.size += size
        return size

    def bind(self) -> "Notebook":
        """Turn the loose predictions into a frame, which is how the log has them."""
        if self._loose:
            keepings, outputs, thresholds, scales = zip(*self._loose, strict=True)
            ids, inputs, times, are_shadows = zip(*keepings, strict=True)
            request = np.repeat(np.arange(len(ids)), list(map(len, ids)))
            columns = {
                "id": pl.Series(list(chain.from_iterable(ids)), dtype=pl.String),
                "at": pl.Series((np.array(times) * 1e6).astype(np.int64)[request]).cast(TIME),
                "is_shadow": np.array(are_shadows)[request],
                "threshold": np.array(thresholds, dtype=np.float64)[request],
                "outputs": np.concatenate(outputs),
            }
            if scales[0] is not None:
                columns["scales"] = np.concatenate(scales)
            if any(inputs):
                texts = (own or [None] * len(rows) for own, rows in zip(inputs, ids, strict=True))
                columns["inputs"] = pl.Series(list(chain.from_iterable(texts)), dtype=pl.String)
            self.frames.append(pl.DataFrame(columns))
            self._loose = []
        return self

    def add(self, other: "Notebook") -> None:
        """Take in one that is bound."""
        self.totals.add(other.totals)
        self.frames += other.frames
        self.rows += other.rows
        self.size += other.size
