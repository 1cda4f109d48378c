"""What is noted of one version's answers until it is written to the log."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from fitserve.registry.log import Totals
from fitserve.scoring.answers import Answer

TIME = pl.Datetime("us", "UTC")
# What Python's objects take for an id.
_BYTES_OF_A_ROW = 100

# What a request asks to have kept: its ids, and perhaps each row's raw values as a JSON object.
Keeping = tuple[list[str], list[str] | None]


@dataclass(slots=True)
class Notebook:
    totals: Totals = field(default_factory=Totals)
    frames: list[pl.DataFrame] = field(default_factory=list)
    rows: int = 0
    """Of predictions that are to be kept."""
    size: int = 0
    """Roughly, the bytes that those take."""
    # Loose predictions. An object for each request would keep the garbage collector busy.
    _ids: list[str] = field(default_factory=list)
    _inputs: dict[int, str] = field(default_factory=dict)
    _outputs: bytearray = field(default_factory=bytearray)
    _scales: bytearray = field(default_factory=bytearray)
    _requests: list[float | None] = field(default_factory=list)

    def count(self, answer: Answer) -> None:
        artifact, outputs = answer.artifact, answer.outputs
        if artifact.profile:
            if (counts := self.totals.counts) is None:
                counts = self.totals.counts = artifact.signals.new_counts()
            if outputs is None:
                outputs = answer.predictions.astype(np.float64)[:, None]
            artifact.signals.count(answer.X, outputs, artifact.profile.edges, counts)

    def keep(self, answer: Answer, keeping: Keeping, at: float) -> int:
        """Return the bytes that it takes."""
        artifact, (ids, inputs) = answer.artifact, keeping
        outputs = answer.outputs.tobytes()  # type: ignore[union-attr]
        count = len(ids)
        size = len(outputs) + count * _BYTES_OF_A_ROW + len("".join(ids))
        if inputs:
            self._inputs.update(enumerate(inputs, len(self._ids)))
            size += sum(map(len, inputs))
        if artifact.offset or artifact.exposure:
            self._scales += answer.X[:, len(artifact.features) :].tobytes()
        self._ids += ids
        self._outputs += outputs
        self._requests += count, at, answer.threshold
        self.rows += count
        self.size += size
        return size

    def bind(self, *, is_shadow: bool = False) -> "Notebook":
        """Return it with the loose predictions as a frame, which is how the log has them."""
        if not (count := len(self._ids)):
            return self
        sizes, times, thresholds = np.array(self._requests, dtype=np.float64).reshape(-1, 3).T
        request = np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
        columns = {
            "id": pl.Series(self._ids, dtype=pl.String),
            "at": pl.Series((times * 1e6).astype(np.int64)[request]).cast(TIME),
            "is_shadow": np.full(count, is_shadow),
            "threshold": thresholds[request],
            "outputs": np.frombuffer(self._outputs).reshape(count, -1),
        }
        if self._scales:
            columns["scales"] = np.frombuffer(self._scales).reshape(count, -1)
        if self._inputs:
            columns["inputs"] = pl.Series(
                list(map(self._inputs.get, range(count))), dtype=pl.String
            )
        return Notebook(self.totals, [*self.frames, pl.DataFrame(columns)], self.rows, self.size)

    def add(self, other: "Notebook") -> None:
        """Take in one that is bound."""
        self.totals.add(other.totals)
        self.frames += other.frames
        self.rows += other.rows
        self.size += other.size
