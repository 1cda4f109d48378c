"""Shapley values of any target, from walks that go from each background row to the row."""

import numpy as np

from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, finish
from fitserve.scoring.walks import Walks, walk_cost

_CELLS_AT_ONCE = 2**19


def sampling_cost(artifact: Artifact, target: int) -> int:
    """Roughly, the multiplications that one row takes."""
    assert artifact.background is not None
    steps = len(artifact.players[target])
    one = sum(walk_cost(member, steps) for member in artifact.targets[target].members)
    return 2 * len(artifact.background) * (one + 300 * artifact.background.shape[1])


def sample_shapley(artifact: Artifact, X: Array, target: int, outputs: Array) -> Array:
    """Return (n_rows, n_columns) contributions to each row's output of the given index.

    A background row is left a feature at a time, in a fixed random order and in its reverse.
    """
    origins, players = artifact.background, artifact.players[target]
    assert origins is not None
    orders = np.random.default_rng(0).random((len(origins), len(players))).argsort(axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    members, width = artifact.targets[target].members, X.shape[1]
    scores = max(sum(scorer.width for scorer in member.scorers) for member in members)
    size = _CELLS_AT_ONCE // max(8 * width, scores * (len(players) + 1)) + 1
    # A text's columns all move with its first, and a column that no member reads with any other.
    player_of = (np.searchsorted(players, np.arange(width), "right") - 1).clip(0)
    firsts = np.array([span.start for span in artifact.reader.spans.values()])
    named = np.searchsorted(firsts, players)

    contributions, n_walks = np.zeros(X.shape), len(X) * len(orders)
    for start in range(0, n_walks if len(players) else 0, size):
        rows, kinds = np.divmod(np.arange(start, min(start + size, n_walks)), len(orders))
        order, origin_of = orders[kinds], kinds % len(origins)
        # A feature that has the same value at both ends takes no step.
        first, last = origins[origin_of], X[rows]
        differs = (first != last) & ~(np.isnan(first) & np.isnan(last))
        moves = np.take_along_axis(np.logical_or.reduceat(differs, firsts, 1), named[order], 1)
        starts = np.append(0, np.cumsum(moves.sum(axis=1) + 1))
        points, turns = starts[:-1, None] + moves.cumsum(axis=1), np.empty_like(order)
        np.put_along_axis(turns, order, points, axis=1)
        goals = X[rows[0] : rows[-1] + 1]
        walks = Walks(origins, goals, origin_of, rows - rows[0], starts, turns.take(player_of, 1))

        reached = _predict(artifact, target, walks)
        reached = reached[np.arange(len(reached)), outputs[rows][walks.walk_of]]
        gains = reached[points[moves]] - reached[points[moves] - 1]
        np.add.at(contributions, (rows[moves.nonzero()[0]], players[order[moves]]), gains)
    return contributions / len(orders)


def _predict(artifact: Artifact, target: int, walks: Walks) -> Array:
    own, steps = artifact.targets[target], len(artifact.players[target])
    scales = walks.values(columns=slice(len(artifact.features), None))
    total = np.zeros(1)
    for member in own.members:
        scores = walks.score(member, steps)
        answers = member.link.apply(scores + scales[:, :1] if artifact.offset else scores)
        total = total + answers * (member.weight if len(own.members) > 1 else 1)
    answers = finish(total, own.sharpness, own.floor)
    return answers * scales[:, -1:] if artifact.exposure else answers
