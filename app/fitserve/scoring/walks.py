"""Scores along walks from one row to another, each step taking one more feature from the second.

Scoring every point anew takes a time that grows with the square of the features. A matrix product
only gains one feature's terms at a step, and a tree changes its leaf at few of them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.dense import Kernel, Linear, Network
from fitserve.scoring.features import UNKNOWN_CODE
from fitserve.scoring.member import Member, Scorer, in_blocks
from fitserve.scoring.trees import LEAF, TREE_ARRAYS, Trees

_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Walks:
    """The points of all walks are numbered in one run, and the first of each is its origin."""

    origins: Array
    goals: Array
    origin_of: Array
    goal_of: Array
    """By walk, its row of `origins` and of `goals`."""
    starts: Array
    """Each walk's first point, and then the number of points."""
    turns: Array
    """(n_walks, n_columns): the first point at which a column has its goal's value."""

    @cached_property
    def walk_of(self) -> Array:
        return np.repeat(np.arange(len(self.turns)), np.diff(self.starts))

    def values(self, points: slice = slice(None), columns: slice = slice(None)) -> Array:
        walks, at = self.walk_of[points], np.arange(*points.indices(self.starts[-1]))
        return np.where(
            self.turns[walks, columns] <= at[:, None],
            self.goals[self.goal_of[walks], columns],
            self.origins[self.origin_of[walks], columns],
        )

    def score(self, member: Member, steps: int) -> Array:
        """Return a member's scores at every point, for walks of about so many steps."""
        if walk_cost(member, steps) < steps * member.cost:
            return self.follow(member)
        size = min(member.block_rows, _CELLS_AT_ONCE // self.turns.shape[1] + 1)
        return in_blocks(lambda part: member.score(self.values(part)), self.starts[-1], size)

    def follow(self, member: Member) -> Array:
        """The same, by the change at each step. The member must have `sources`."""
        route = (
            member.encode(self.origins[self.origin_of]),
            member.encode(self.goals[self.goal_of]),
            self.starts,
            self.turns.take(np.asarray(member.sources), axis=1),
        )
        return np.concatenate([_follow(scorer, *route) for scorer in member.scorers], axis=1)


def walk_cost(member: Member, steps: int) -> int:
    """Roughly, the multiplications that scoring one walk takes."""
    anew = steps * member.cost
    if member.sources is None:
        return anew
    total = 100 * member.features.width
    for scorer in member.scorers:
        total += 30 * steps * scorer.width
        if isinstance(scorer, Trees):
            total += 400 * len(scorer.roots) * scorer.depth
            continue
        first = _first_product(scorer).cost
        total += 4 * first + steps * (scorer.cost - first)
    return min(anew, total)


def _first_product(scorer: Linear | Kernel | Network) -> Linear:
    if isinstance(scorer, Linear):
        return scorer
    return scorer.layers[0] if isinstance(scorer, Network) else scorer.inner


def _follow(scorer: Scorer, first: Array, last: Array, starts: Array, turns: Array) -> Array:
    if isinstance(scorer, Network):
        return scorer.score_from(_follow(scorer.layers[0], first, last, starts, turns))
    if isinstance(scorer, Kernel):
        if scorer.stretch is not None:
            first, last = first * scorer.stretch, last * scorer.stretch
        arguments = _follow(scorer.inner, first, last, starts, turns)
        if scorer.is_radial:
            norm = Linear(np.full((first.shape[1], 1), -scorer.gamma), np.zeros(1))
            arguments += _follow(norm, first**2, last**2, starts, turns)
        return scorer.head.score(scorer.activate(arguments))
    changes = np.zeros((starts[-1], scorer.width))
    if isinstance(scorer, Linear):
        changes[starts[:-1]] = scorer.score(first)
        _add_terms(last - first, turns, np.ascontiguousarray(scorer.weights), changes)
    else:
        changes[starts[:-1]] = scorer.bias
        _add_leaves(first, last, starts, turns, *scorer.arrays, scorer.depth, scorer.roots, changes)
    _accumulate(starts, changes)
    return changes


@kernel(reads("float64", 2), reads("int64", 2), reads("float64", 2), writes("float64", 2))
def _add_terms(moves: Array, turns: Array, weights: Array, changes: Array) -> None:
    for walk in range(len(moves)):
        for column in range(moves.shape[1]):
            move, point = moves[walk, column], turns[walk, column]
            for score in range(weights.shape[1] if move else 0):
                changes[point, score] += move * weights[column, score]


@kernel(reads("int64"), writes("float64", 2))
def _accumulate(starts: Array, changes: Array) -> None:
    for walk in range(len(starts) - 1):
        for point in range(starts[walk] + 1, starts[walk + 1]):
            for score in range(changes.shape[1]):
                changes[point, score] += changes[point - 1, score]


@kernel(
    *[reads("float64", 2)] * 2,
    reads("int64"),
    reads("int64", 2),
    *TREE_ARRAYS,
    "int64",
    reads("int32"),
    writes("float64", 2),
)
def _add_leaves(
    first: Array,
    last: Array,
    starts: Array,
    turns: Array,
    feature: Array,
    threshold: Array,
    left: Array,
    gap_goes_left: Array,
    cover: Array,
    splits_by_set: Array,
    sets: Array,
    entry_starts: Array,
    entry_scores: Array,
    entry_values: Array,
    height: int,
    roots: Array,
    changes: Array,
) -> None:
    """Send a walk's run of points down each tree, cut in two where its ends part at a split."""

    def share_going_right(node: int, x: float) -> float:
        if x == UNKNOWN_CODE:
            child = left[node]
            return cover[child + 1] / (np.float64(cover[child]) + cover[child + 1])
        if np.isnan(x):
            return 0.0 if gap_goes_left[node] else 1.0
        if splits_by_set[feature[node]] and x >= 0:
            return np.float64(sets[int(threshold[node] + x)])
        return np.float64(x > threshold[node])

    # Each entry is a node, the run of points that reach it, and the share of each that does.
    stack, shares = np.empty((3 * height + 1, 3), dtype=np.int64), np.empty(3 * height + 1)
    for root in roots:
        for walk in range(len(first)):
            stack[0], shares[0], size = (np.int64(root), starts[walk], starts[walk + 1]), 1.0, 1
            while size:
                size -= 1
                node, low, high = stack[size, 0], stack[size, 1], stack[size, 2]
                split, share = feature[node], shares[size]
                if split == LEAF:
                    for entry in range(entry_starts[node], entry_starts[node + 1]):
                        changes[low, entry_scores[entry]] += share * entry_values[entry]
                        if high < starts[walk + 1]:
                            changes[high, entry_scores[entry]] -= share * entry_values[entry]
                    continue
                before = share_going_right(node, first[walk, split])
                after = share_going_right(node, last[walk, split])
                cut = low if before == after else min(max(turns[walk, split], low), high)
                for start, end, right in ((low, cut, before), (cut, high, after)):
                    for side in range(2 if start < end else 0):
                        if taken := right if side else 1 - right:
                            stack[size] = np.int64(left[node] + side), start, end
                            shares[size] = share * taken
                            size += 1
