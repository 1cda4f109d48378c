"""Makes, from an artifact alone, the read rows on which its export is checked."""

from collections.abc import Iterator, Sequence

import numpy as np

from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import UNSEEN, Category, Column, Date, Number
from fitserve.scoring.member import Member
from fitserve.scoring.trees import LEAF, Trees

_BLOCK_ROWS = 256
# For each category, and for each member.
_MOST_LEVELS, _MOST_SPLITS = 2000, 512


def make_probes(artifact: Artifact) -> Iterator[Array]:
    """Yield blocks of rows, the usual ones first."""
    random, columns = np.random.default_rng(0), artifact.reader.columns
    usual = artifact.reader.from_rows([artifact.example]).X
    if artifact.background is not None:
        usual = np.vstack([usual, artifact.background])
    yield usual

    oddities = [_odd_values(column, random) for column in columns]
    places = np.repeat(range(len(columns)), [len(values) for values in oddities])
    values = np.concatenate(oddities)
    for start in range(0, len(values), _BLOCK_ROWS):
        cells = slice(start, start + _BLOCK_ROWS)
        X = random.choice(usual, len(values[cells]))
        X[np.arange(len(X)), places[cells]] = values[cells]
        yield X

    X = random.choice(usual, _BLOCK_ROWS // 4)
    mixed = np.column_stack([random.choice(values, len(X)) for values in oddities])
    yield np.where(random.random(X.shape) < 0.3, mixed, X)

    for member in (member for target in artifact.targets for member in target.members):
        forests = [scorer for scorer in member.scorers if isinstance(scorer, Trees)]
        for trees in forests:
            X = random.choice(usual, _MOST_SPLITS // len(forests) + 1)
            yield from _at_thresholds(trees, _number_sources(member, columns), X, random)


def _odd_values(column: Column, random: np.random.Generator) -> Array:
    if isinstance(column, Category):
        return np.append(random.permutation(len(column.levels))[:_MOST_LEVELS], [UNSEEN, np.nan])
    assert isinstance(column, Number | Date)
    low, high = column.low or 0.0, column.high or 0.0
    # The dates between the ends try the calendar.
    return np.append(np.linspace(low, high, 50 if isinstance(column, Date) else 3), np.nan)


def _number_sources(member: Member, columns: Sequence[Column]) -> Array:
    """By the trees' feature: the reader's column, if it is a number kept as it is, or else -1."""
    return np.array(
        [
            place if own is columns[place] and not isinstance(own, Category) else -1
            for place, own in member.describe(columns)
        ]
    )


def _at_thresholds(
    trees: Trees, sources: Array, X: Array, random: np.random.Generator
) -> Iterator[Array]:
    """Steer each row's numbers towards a split, and put it just below, at and just above that."""
    splits = np.flatnonzero(trees.feature != LEAF)
    parent = np.full(len(trees.feature), -1)
    parent[trees.left[splits]] = parent[trees.left[splits] + 1] = splits
    # A split that only parts gaps from numbers has a threshold at or near infinity.
    is_steered = (trees.feature != LEAF) & (abs(trees.threshold) < 1e300)
    source = np.where(is_steered, sources[trees.feature], -1)
    chosen = random.permutation(np.flatnonzero(source >= 0))[: len(X)]
    if not len(chosen):
        return
    X = X[: len(chosen)]
    rows, nodes = np.arange(len(X)), chosen
    while (has_parent := parent[nodes] >= 0).any():
        rows, children = rows[has_parent], nodes[has_parent]
        nodes = parent[children]
        cells, limit = (rows, source[nodes]), trees.threshold[nodes]
        steered = np.where(
            trees.left[nodes] == children,
            np.fmin(X[cells], limit),
            np.fmax(X[cells], np.nextafter(limit, np.inf)),
        )
        X[cells] = np.where(source[nodes] >= 0, steered, X[cells])
    limit = trees.threshold[chosen]
    for values in (np.nextafter(limit, -np.inf), limit, np.nextafter(limit, np.inf)):
        X = X.copy()
        X[np.arange(len(X)), source[chosen]] = values
        yield X
