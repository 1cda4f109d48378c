"""Scores read rows with a request's options, whichever way they came and are to leave."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, InvalidRows, TooLarge, counting_from
from fitserve.schemas.predictions import ScoreOptions
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, Label, Target, choose_classes
from fitserve.scoring.conformal import Conformal
from fitserve.scoring.explain import explain, explanation_cost
from fitserve.scoring.reader import Rows, Surprise

MOST_PROBABILITIES = 20_000_000
# In multiplications: about a minute of one core.
_EXPLANATION_BUDGET = 5e11
_MOST_CONTRIBUTIONS = 2_000_000
_COST_OF_AN_INTERVAL = 2000


@dataclass(frozen=True)
class Explained:
    """One target's explanations. `contributions` has a column for each of the reader's names."""

    bases: Array
    contributions: Array
    scores: Array
    classes: Array | None
    scale: str
    method: str


class Answer:
    """What a version says of some rows, as arrays with a row for each."""

    predictions: Array
    """The index of each row's class, or (n_rows, n_targets) numbers."""
    probabilities: Array | None = None
    """Of every class, or with `top` of those classes."""
    outputs: Array | None = None
    """What the artifact predicted. `top_k` of many classes does without it."""
    top: Array | None = None
    threshold: float | None = None
    intervals: Array | None = None
    """(n_rows, n_targets, 2)"""
    sets: list[list[Label]] | None = None
    explanations: list[Explained] | None = None
    surprises: list[Surprise]
    notes: list[str]

    def __init__(
        self,
        artifact: Artifact,
        rows: Rows,
        options: ScoreOptions,
        threshold: float | None = None,
        *,
        is_kept: bool = False,
        is_limited: bool = True,
    ) -> None:
        """`threshold` stands in for the artifact's. An answer that `is_kept` has `outputs`.

        One that `is_limited` is refused if it would take too much of a server's time or memory.
        """
        self.artifact, self.X = artifact, (X := rows.X)
        self.surprises, self.notes = artifact.reader.surprises(rows), [*rows.notes]
        if self.surprises and options.strict:
            raise refuse_surprises(self.surprises)
        if is_limited and options.explain and len(X) > (most := most_explained(artifact)):
            raise TooLarge(f"This version explains up to {most:,} rows in one request. Send fewer.")
        if artifact.classes:
            threshold = artifact.threshold if threshold is None else threshold
            self.threshold = threshold if options.threshold is None else options.threshold
            self._add_classes(artifact.classes, X, options, is_kept, is_limited)
        else:
            self._add_numbers(X, options)
        if options.explain:
            self.explanations = [self._explain(X, at) for at in range(len(artifact.targets))]
            if artifact.exposure and not X[:, -1].all():
                self.notes.append(
                    "An exposure of 0 has no log, so an explanation of such a row may be null."
                )

    @property
    def warnings(self) -> list[str]:
        return [*map(str, self.surprises), *self.notes] if self.surprises else self.notes

    def values(self) -> Any:
        """Return each row's label or number, or with several targets its numbers."""
        if classes := self.artifact.classes:
            return [classes[index] for index in self.predictions.tolist()]
        return self.predictions.ravel() if len(self.artifact.targets) == 1 else self.predictions

    def ends(self) -> Array | None:
        """Return each row's interval, or with several targets its intervals."""
        if self.intervals is None or len(self.artifact.targets) > 1:
            return self.intervals
        return self.intervals.reshape(-1, 2)

    def records(self) -> list[Any] | None:
        """Return each row's explanation, or with several targets its explanations."""
        if not self.explanations:
            return None
        names, classes = self.artifact.reader.names, self.artifact.classes
        each = [_records(one, names, classes) for one in self.explanations]
        return each[0] if len(each) == 1 else list(map(list, zip(*each, strict=True)))

    def _add_numbers(self, X: Array, options: ScoreOptions) -> None:
        if options.threshold is not None or options.top_k:
            raise InvalidRequest("`threshold` and `top_k` have no effect on a regression.")
        artifact = self.artifact
        self.predictions = self.outputs = artifact.predict(X)
        if options.interval:
            self.intervals = np.empty((*self.predictions.shape, 2))
            features = X[:, : len(artifact.features)]
            exposure = X[:, -1] if artifact.exposure else None
            for at, target in enumerate(artifact.targets):
                self.intervals[:, at] = _conformal(target).intervals(
                    features, self.predictions[:, at], options.interval, exposure
                )

    def _add_classes(
        self, classes: list[Label], X: Array, options: ScoreOptions, is_kept: bool, is_limited: bool
    ) -> None:
        if self.threshold is not None and len(classes) > 2:
            raise InvalidRequest(
                f"`threshold` needs two classes, and this version has {len(classes):,}."
            )
        shown = min(options.top_k, len(classes)) if options.top_k else len(classes)
        is_whole = not options.top_k or is_kept or len(classes) == 2
        if is_limited and len(X) * (len(classes) if is_whole else shown) > MOST_PROBABILITIES:
            raise TooLarge(
                f"The answer would hold over {MOST_PROBABILITIES:,} probabilities. Send fewer "
                "rows, or set a small `top_k` and no `ids`."
            )
        if is_whole:
            self.predictions, self.outputs = self._classify(classes, X, options)
            self.probabilities = self.outputs
            if options.top_k:
                self.top, self.probabilities = _top(self.outputs, shown)
            return
        parts, step = [], MOST_PROBABILITIES // len(classes) // 10
        for start in range(0, len(X), step):
            with counting_from(start):
                chosen, probabilities = self._classify(classes, X[start : start + step], options)
            parts.append((chosen, *_top(probabilities, shown)))
        self.predictions, self.top, self.probabilities = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def _classify(
        self, classes: list[Label], X: Array, options: ScoreOptions
    ) -> tuple[Array, Array]:
        probabilities = self.artifact.predict(X)
        if options.interval:
            held = _conformal(self.artifact.targets[0]).sets(probabilities, options.interval)
            labels = [classes[index] for index in held.nonzero()[1].tolist()]
            ends = held.sum(axis=1).cumsum().tolist()
            self.sets = self.sets or []
            self.sets += [labels[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return choose_classes(probabilities, self.threshold), probabilities

    def _explain(self, X: Array, target: int) -> Explained:
        classes = None
        if self.artifact.classes:
            classes = self.predictions if self.threshold is None else np.ones(len(X), dtype=int)
        found = explain(self.artifact, X, target, classes)
        contributions, spans = found.contributions, self.artifact.reader.spans
        if len(spans) < X.shape[1]:
            contributions = np.add.reduceat(contributions, [s.start for s in spans.values()], 1)
        with np.errstate(invalid="ignore"):
            bases = found.scores - contributions.sum(axis=1)
        return Explained(bases, contributions, found.scores, classes, found.scale, found.method)


def row_cost(artifact: Artifact, options: ScoreOptions) -> int:
    """Roughly, the multiplications that answering for one row takes."""
    cost = artifact.cost + (explanation_cost(artifact) if options.explain else 0)
    return cost + (_COST_OF_AN_INTERVAL * len(artifact.targets) if options.interval else 0)


def row_size(artifact: Artifact, options: ScoreOptions) -> int:
    """Roughly, the numbers in the answer for one row, each key of a record counting as four."""
    size = 10 * options.top_k if options.top_k else len(artifact.classes or artifact.targets)
    if options.explain:
        size += 5 * len(artifact.targets) * (len(artifact.reader.names) + 6)
    return 3 * size if options.interval else size


def most_explained(artifact: Artifact) -> int:
    width = len(artifact.reader.names) * len(artifact.targets)
    by_cost = _EXPLANATION_BUDGET / max(1, explanation_cost(artifact))
    return max(1, int(min(by_cost, _MOST_CONTRIBUTIONS / width)))


def refuse_surprises(surprises: list[Surprise]) -> InvalidRows:
    return InvalidRows(f"{' '.join(map(str, surprises))} Without `strict`, such rows are scored.")


def _records(found: Explained, names: list[str], classes: list[Label] | None) -> list[Any]:
    labels: list[Label | None] = [None] * len(found.scores)
    if classes and found.classes is not None:
        labels = [classes[index] for index in found.classes.tolist()]
    numbers = found.bases.tolist(), found.contributions.tolist(), found.scores.tolist()
    return [
        {
            "base": base,
            "contributions": dict(zip(names, shares, strict=True)),
            "score": score,
            "class": label,
            "scale": found.scale,
            "method": found.method,
        }
        for base, shares, score, label in zip(*numbers, labels, strict=True)
    ]


def _top(probabilities: Array, count: int) -> tuple[Array, Array]:
    best = np.sort(np.argpartition(-probabilities, count - 1)[:, :count])
    order = np.argsort(-np.take_along_axis(probabilities, best, 1), kind="stable")
    best = np.take_along_axis(best, order, 1)
    return best, np.take_along_axis(probabilities, best, 1)


def _conformal(target: Target) -> Conformal:
    if target.conformal is None:
        raise InvalidRequest(
            "`interval` rests on errors on held-out rows, and this version was not validated. "
            "Train it again with a `validation` method other than `none`."
        )
    return target.conformal
