"""Makes the histograms that live traffic is later compared with."""

import numpy as np

from fitserve.evaluation.labelled import Scored
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import UNSEEN
from fitserve.scoring.profile import EDGES, LEVEL, NUMBER, Profile, Signals, margin_for
from fitserve.training.rows import Rows
from fitserve.training.validation import spread_rows

_QUANTILES = np.array([1, 5, *range(10, 100, 10), 95, 99, 100]) / 100
_MOST_ROWS, _MOST_CELLS, _MOST_SCORED = 100_000, 2_000_000, 5000
# In multiplications: about a tenth of a second.
_SCORING_BUDGET = 1e9


def make_profile(
    artifact: Artifact, rows: Rows, frequencies: Array | None, held_out: list[Scored]
) -> Profile:
    """`held_out` has each target's validation predictions, or is empty.

    Weights may or may not tell how often such rows will come, so both readings are kept. And new
    rows' predictions are less spread than the training rows' own, and are not quite those of the
    folds' models, so both of these are kept too.
    """
    signals, random = artifact.signals, np.random.default_rng(0)
    most = int(np.clip(_MOST_CELLS // rows.X.shape[1], _MOST_SCORED, _MOST_ROWS))
    picks = [random.permutation(spread_rows(np.arange(len(rows.X)), most))]
    sizes = [len(rows.X) if rows.groups is None else rows.groups.max() + 1]
    if frequencies is not None:
        picks.append(_draw(frequencies, most, random))
        sizes.append(min(sizes[0], frequencies.sum() ** 2 / (frequencies @ frequencies)))
    n_scored = int(np.clip(_SCORING_BUDGET / max(1, artifact.cost), 200, _MOST_SCORED))
    n_scored = min(n_scored, _MOST_CELLS // len(artifact.classes or "1") + 200)

    samples = []
    for place, (picked, size) in enumerate(zip(picks, sizes, strict=True)):
        X = rows.X[picked]
        samples.append((X, artifact.predict(X[:n_scored]), size))
        _hide_lone_levels(signals, X, rows.X)
        if held_out:
            count = min(len(one.actual) for one in held_out)
            weights = held_out[0].weighting.weights[:count]
            some = _draw(weights, most, random) if place else spread_rows(np.arange(count), most)
            outputs = np.hstack([one.predicted[some[: 4 * n_scored]] for one in held_out])
            samples.append((X[:0], outputs, min(size, count)))

    edges = np.full((len(signals.layout), EDGES), np.inf)
    for signal, (kind, place, _) in enumerate(signals.layout.tolist()):
        if kind == NUMBER:
            edges[signal] = _cut(
                (samples[0][0] if signal < signals.n_inputs else samples[0][1])[:, place]
            )
    expected, owners = [], []
    for X, outputs, size in samples:
        signals.count(X, outputs, edges, counts := signals.new_counts())
        totals = counts.sum(axis=1, keepdims=True)
        owners.append(own := np.flatnonzero(totals))
        expected.append(counts[own] * np.minimum(1, size / totals[own]))
    return Profile(edges, np.vstack(expected).astype(np.float32), np.concatenate(owners))


def _draw(weights: Array, count: int, random: np.random.Generator) -> Array:
    """Return rows in a random order, each as often as its weight says."""
    ends = weights.cumsum()
    return random.permutation(np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1]))


def _hide_lone_levels(signals: Signals, X: Array, whole: Array) -> None:
    """A new row has an unseen level about as often as a training row has one of its own."""
    for place in signals.layout[signals.layout[:, 0] == LEVEL, 1].tolist():
        levels = whole[:, place]
        lone = np.flatnonzero(np.bincount(levels[levels >= 0].astype(np.int64)) == 1)
        X[np.isin(X[:, place], lone), place] = UNSEEN


def _cut(values: Array) -> Array:
    """Return edges: below the least value, and above each quantile."""
    edges, values = np.full(EDGES, np.inf), values[np.isfinite(values)]
    if len(values):
        marks = np.unique(np.quantile(values, _QUANTILES, method="inverted_cdf"))
        margin = margin_for(marks)
        edges[: len(marks) + 1] = values.min() - margin, *(marks + margin)
    return edges
