"""Grows scikit-learn's trees exactly, for `tree` and `forest`.

Those trees compute in float32, where epoch seconds collapse into steps of 128. So they are
grown on the ranks of the values, and their thresholds are then mapped back.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fitserve.algorithms.contract import Fit, Sample, mean_and_scale
from fitserve.algorithms.nodes import Nodes, assemble
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import Codes
from fitserve.scoring.links import Binary, Link, Mean, Shares
from fitserve.scoring.trees import LEAF

Estimator: TypeAlias = DecisionTreeClassifier | DecisionTreeRegressor
_MOST_RANKS = 2**23


class Grower:
    def __init__(self, sample: Sample, features: Codes, *, leaning: float) -> None:
        """`leaning` is the rows' worth by which a leaf's class shares lean to the overall ones."""
        self.sample = sample
        self.weight = sample.relative_weight
        self._leaning = leaning
        Z = features.apply(sample.X)
        self._edges = [_edges(values) for values in Z.T]
        self._ranks = self._rank(Z)
        self._has_gaps = bool(np.isnan(self._ranks).any())
        self._centre, self._scale = 0.0, 1.0
        if not sample.classes:
            self._centre, self._scale = mean_and_scale(sample.y, sample.weight)
        self._y: Array = sample.y if sample.classes else (sample.y - self._centre) / self._scale

    def grow(self, weight: Array, **params: Any) -> Estimator:
        """Grow a tree on the rows that have weight."""
        kind = DecisionTreeClassifier if self.sample.classes else DecisionTreeRegressor
        # The check of the input is also what makes the library look for gaps.
        return kind(**params).fit(self._ranks, self._y, weight, check_input=self._has_gaps)

    def errors(self, trees: Sequence[Estimator], rows: Array) -> Array:
        """Return the trees' mean errors on rows of the sample, times the root of their weight."""
        errors = self._average(trees, self._ranks[rows])
        if len(self.sample.classes) > 2:
            errors += (1 - errors.sum(axis=1, keepdims=True)) * self.sample.prior
            errors[np.arange(len(rows)), self._y[rows]] -= 1
        else:
            errors[:, 0] -= self._y[rows]
        return errors * np.sqrt(self.weight[rows])[:, None]

    def finish(self, trees: Sequence[Estimator], params: dict[str, Any]) -> Fit:
        n_classes = len(self.sample.classes)
        link: Link = Mean()
        if n_classes:
            link = Binary("identity") if n_classes == 2 else Shares(self.sample.prior)
        # Each feature's edges in one array, closed by infinity for a split of gaps from values.
        edges = np.concatenate([np.append(own, np.inf) for own in self._edges])
        starts = np.cumsum([0, *(len(own) + 1 for own in self._edges)])
        batch = max(1, 200_000 // (trees[0].tree_.node_count * self.sample.n_scores))
        scorer = assemble(
            (
                self._nodes(trees[at : at + batch], edges, starts, self._scale / len(trees))
                for at in range(0, len(trees), batch)
            ),
            np.full(self.sample.n_scores, self._centre),
            np.zeros(len(self._edges), dtype=bool),
        )

        def estimate(Z: Array) -> Array:
            return self._centre + self._scale * self._average(trees, self._rank(Z))

        return Fit([scorer], link, estimate, params)

    def _rank(self, Z: Array) -> Array:
        ranks = np.empty(Z.shape, dtype=np.float32, order="F")
        for place, edges in enumerate(self._edges):
            ranks[:, place] = np.searchsorted(edges, Z[:, place])
        ranks[np.isnan(Z)] = np.nan
        return ranks

    def _average(self, trees: Sequence[Estimator], ranks: Array) -> Array:
        total = np.zeros((len(ranks), self.sample.n_scores))
        for tree in trees:
            leaves = tree.tree_.apply(ranks)
            cover = tree.tree_.weighted_n_node_samples
            total += self._leaf_values(tree.tree_.value[leaves, 0], cover[leaves])
        return total / len(trees)

    def _leaf_values(self, values: Array, cover: Array) -> Array:
        if not self.sample.classes:
            return values
        trust = (cover / (cover + self._leaning))[:, None]
        if len(self.sample.classes) > 2:
            return values * trust
        return values[:, 1:] * trust + (1 - trust) * self._positive_share

    @cached_property
    def _positive_share(self) -> float:
        return float(self.sample.prior[1])

    def _nodes(
        self, trees: Sequence[Estimator], edges: Array, starts: Array, scale: float
    ) -> Nodes:
        def joined(name: str) -> Array:
            return np.concatenate([getattr(tree.tree_, name) for tree in trees])

        sizes = [tree.tree_.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        shift = np.repeat(roots, sizes)
        is_leaf = joined("children_left") < 0
        feature = joined("feature").clip(0)
        edge = np.minimum(starts[feature] + joined("threshold").clip(0), starts[feature + 1] - 1)
        cover = joined("weighted_n_node_samples")
        values = self._leaf_values(joined("value")[:, 0], cover)
        return Nodes(
            roots=roots,
            feature=np.where(is_leaf, LEAF, feature),
            threshold=np.where(is_leaf, 0.0, edges[edge.astype(np.int64)]),
            left=joined("children_left") + shift,
            right=joined("children_right") + shift,
            gap_goes_left=joined("missing_go_to_left"),
            cover=cover,
            values=sparse.csr_array(values * (scale * is_leaf[:, None])),
        )


def _edges(values: Array) -> Array:
    """Return the points halfway between distinct values. A value's rank is the count below it."""
    distinct = np.unique(values[~np.isnan(values)])
    distinct = distinct[:: len(distinct) // _MOST_RANKS + 1]
    halfway = distinct[:-1] / 2 + distinct[1:] / 2
    # Between neighbouring floats, halfway rounds to one of them.
    return np.where(halfway < distinct[1:], halfway, distinct[:-1])
