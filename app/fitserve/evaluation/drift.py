"""How far served rows have moved from the training rows.

A signal has drifted if the move is both sure and large. Sure: some cell, or for a number all cells
up to an edge, holds a share that Fisher's exact test tells from training's, after Bonferroni's
correction over all cells and signals. That holds for any number of rows on either side. Large: the
population stability index, sum((q - p) ln(q / p)), is at least `LEAST_PSI`.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import betaln

from fitserve.evaluation.bands import show_value
from fitserve.schemas.watching import Bin, Drift
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category, Column, Number
from fitserve.scoring.profile import (
    BUCKETS,
    EDGES,
    GAP_CELL,
    NUMBER,
    UNSEEN_CELL,
    WORDS,
    margin_for,
)
from fitserve.scoring.spelling import spell

FALSE_ALARMS = 0.001
LEAST_PSI = 0.1
_LEAST_SHARE = 1e-4
_DOUBT_OF_UNSEEN = 4


@np.errstate(all="ignore")
def measure_drift(artifact: Artifact, counts: Array, *, with_bins: bool) -> list[Drift]:
    """Compare each signal with the nearest of its references."""
    profile, signals = artifact.profile, artifact.signals
    assert profile is not None
    columns = [artifact.reader.columns[span.start] for span in artifact.reader.spans.values()]
    columns += [_as_signal(artifact, target.column) for target in artifact.targets]
    seen, expected = counts[profile.owners].astype(float), profile.expected.astype(float)
    psi = _stability_index(seen, expected)
    p_values = _p_values(seen, expected, signals.layout[profile.owners, 0] == NUMBER)
    is_sure = p_values < FALSE_ALARMS / len(columns)
    is_drift = is_sure & (psi >= LEAST_PSI)

    found: list[Drift] = []
    for signal, column in enumerate(columns):
        own = np.flatnonzero(profile.owners == signal)
        nearest = own[np.lexsort((psi[own], is_drift[own]))[0]]
        now, then = seen[nearest] / seen[nearest].sum(), expected[nearest] / expected[nearest].sum()
        # No reference for predictions is exact, but they cannot move unless some input does.
        is_possible = signal < signals.n_inputs or any(
            one.p_value < FALSE_ALARMS / len(columns) for one in found[: signals.n_inputs]
        )
        has_levels = signal < signals.n_inputs and isinstance(column, Category)
        is_shown = with_bins and signals.layout[signal, 0] != WORDS
        found.append(
            Drift(
                name=column.name,
                drifted=bool(is_drift[nearest] and is_possible),
                psi=psi[nearest],
                p_value=p_values[nearest],
                missing=now[GAP_CELL],
                missing_in_training=then[GAP_CELL],
                unseen=now[UNSEEN_CELL] if has_levels else None,
                unseen_expected=then[UNSEEN_CELL] if has_levels else None,
                bins=list(_bins(column, profile.edges[signal], now, then)) if is_shown else None,
            )
        )
    return found


def _as_signal(artifact: Artifact, target: Column) -> Column:
    classes = artifact.classes or []
    return (
        Category(target.name, [*map(spell, classes)]) if len(classes) > 2 else Number(target.name)
    )


def _stability_index(seen: Array, expected: Array) -> Array:
    """An empty cell counts as half a row of the smaller side, so that chance gaps weigh little."""
    n, m = seen.sum(axis=1, keepdims=True), expected.sum(axis=1, keepdims=True)
    floor = np.maximum(_LEAST_SHARE, 0.5 / np.minimum(n, m))
    q, p = np.maximum(seen / n, floor), np.maximum(expected / m, floor)
    return ((q - p) * np.log(q / p)).sum(axis=1)


def _p_values(seen: Array, expected: Array, is_ordered: Array) -> Array:
    n, m = seen.sum(axis=1, keepdims=True), expected.sum(axis=1, keepdims=True)
    is_tested = seen + expected > 0
    is_tested = np.hstack([is_tested, is_tested[:, :EDGES] & is_ordered[:, None]])
    a, b = (np.hstack([cells, cells[:, :EDGES].cumsum(axis=1)]) for cells in (seen, expected))
    tails = np.minimum(upper_tail(a, n, b, m), upper_tail(b, m, a, n))
    # Unseen levels count only if there are too many. Their expected share comes from the levels
    # that training met once, and scatters more than a count of rows does.
    doubt = np.where(b[:, UNSEEN_CELL] > 0, _DOUBT_OF_UNSEEN, 1)
    tails[:, UNSEEN_CELL] = upper_tail(
        a[:, UNSEEN_CELL], n[:, 0], b[:, UNSEEN_CELL] / doubt, m[:, 0] / doubt
    )
    return np.minimum(1, 2 * is_tested.sum(axis=1) * np.where(is_tested, tails, 1).min(axis=1))


@np.errstate(all="ignore")
def upper_tail(a: Array, n: Array, b: Array, m: Array) -> Array:
    """Bound the chance that a or more of a + b marked rows are among n, and the rest among m.

    The hypergeometric terms fall ever faster, so a geometric series bounds their sum: closely in a
    tail, for counts that need not be whole, and at once for billions of rows.
    """
    b = np.minimum(b, m)
    term = np.exp(_log_choose(n, a) + _log_choose(m, b) - _log_choose(n + m, a + b))
    ratio = (n - a) * b / ((a + 1) * (m - b + 1))
    return np.where(ratio < 1, np.minimum(1, term / (1 - ratio)), 1)


def _log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - betaln(np.maximum(n - k, 0) + 1, k + 1)


def _bins(column: Column, edges: Array, now: Array, then: Array) -> Iterator[Bin]:
    if isinstance(column, Category):
        groups = (column.levels[cell::BUCKETS] for cell in range(min(BUCKETS, len(column.levels))))
        labels = [one[0] + f" and {len(one) - 1:,} more" * (len(one) > 1) for one in groups]
    elif len(edges := edges[np.isfinite(edges)]) > 1:
        margin = margin_for(edges[1:])
        marks = np.append(edges[0] + margin, edges[1:] - margin)
        marks[np.abs(marks) <= margin] = 0
        least, *ends = (show_value(column, mark) for mark in marks)
        first = least if least == ends[0] else f"{least} to {ends[0]}"
        between = (f"over {low} to {high}" for low, high in pairwise(ends))
        labels = [f"below {least}", first, *between, f"over {ends[-1]}"]
    else:
        labels = ["(any value)"]
    cells = dict(enumerate(labels)) | {UNSEEN_CELL: "(unseen)", GAP_CELL: "(missing)"}
    for cell, label in cells.items():
        if now[cell] or then[cell]:
            yield Bin(label=label, share=now[cell], share_in_training=then[cell])
