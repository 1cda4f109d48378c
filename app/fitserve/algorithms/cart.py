"""Grows scikit-learn's trees exactly, for `tree` and `forest`.

Those trees compute in float32, where epoch seconds collapse into steps of 128. So they are
grown on the ranks of the values, and their thresholds are then mapped back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fitserve.algorithms.contract import Fit, Sample, mean_and_scale
from fitserve.algorithms.nodes import Nodes, assemble
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import Codes
from fitserve.scoring.links import Binary, Link, Mean, Shares
from fitserve.scoring.trees import LEAF

_MOST_RANKS = 2**23
# Past this, the library's cost for each class at each node and each candidate split is too high.
_MOST_CLASSES_FOR_GINI = 100
_CLASS_DIMENSIONS = 16


@dataclass(frozen=True)
class Grown:
    structure: Any
    """The library's `Tree`."""
    values: Array | sparse.csr_array
    """(n_nodes, n_scores): what each leaf answers."""

    def predict(self, ranks: Array) -> Array:
        values = self.values[self.structure.apply(ranks)]
        return values if isinstance(values, np.ndarray) else values.toarray()


class Grower:
    def __init__(self, sample: Sample, features: Codes, *, leaning: float) -> None:
        """`leaning` is the rows' worth by which a leaf's class shares lean to the overall ones."""
        self.sample = sample
        self.weight = sample.relative_weight
        self._leaning = leaning
        self._prior = sample.prior if sample.classes else np.zeros(0)
        Z = features.apply(sample.X)
        self._ranks: Array = np.empty(Z.shape, dtype=np.float32, order="F")
        self._edges = [
            _rank(values, ranks) for values, ranks in zip(Z.T, self._ranks.T, strict=True)
        ]
        self._has_gaps = bool(np.isnan(self._ranks).any())
        self._centre, self._scale = 0.0, 1.0
        if not sample.classes:
            self._centre, self._scale = mean_and_scale(sample.y, sample.weight)
        self._y = (sample.y - self._centre) / self._scale
        if len(sample.classes) > _MOST_CLASSES_FOR_GINI:
            self._y = _place_classes(self._ranks, sample.y)[sample.y]

    def grow(self, weight: Array, **params: Any) -> Grown:
        """Grow a tree on the rows that have weight."""
        n_classes = len(self._prior)
        # For two classes, the squared error of 0 and 1 is the Gini impurity, and is quicker.
        is_gini = 2 < n_classes <= _MOST_CLASSES_FOR_GINI
        estimator = (DecisionTreeClassifier if is_gini else DecisionTreeRegressor)(**params)
        with config_context(skip_parameter_validation=True):
            # The check of the input is also what makes the library look for gaps.
            tree = estimator.fit(self._ranks, self._y, weight, check_input=self._has_gaps).tree_
        cover = tree.weighted_n_node_samples[:, None]
        trust = (
            (tree.children_left < 0)[:, None] * cover / (cover + self._leaning * bool(n_classes))
        )
        if n_classes > _MOST_CLASSES_FOR_GINI:
            cells = tree.apply(self._ranks), self.sample.y
            shares = weight * (trust / cover)[cells[0], 0]
            values = sparse.csr_array((shares, cells), shape=(tree.node_count, n_classes))
            values.eliminate_zeros()
            return Grown(tree, values)
        values = tree.value[:, 0] * trust
        if n_classes == 2:
            values += (trust > 0) * (1 - trust) * self._prior[1]
        return Grown(tree, values.clip(0, 1) if n_classes else values)

    def errors(self, trees: Sequence[Grown], rows: Array) -> Array:
        """Return the trees' mean errors on rows of the sample, times the root of their weight."""
        errors = _average(trees, self._ranks[rows])
        if len(self._prior) > 2:
            errors = Shares(self._prior).apply(errors)
            errors[np.arange(len(rows)), self.sample.y[rows]] -= 1
        else:
            errors[:, 0] -= self._y[rows]
        return errors * np.sqrt(self.weight[rows])[:, None]

    def finish(self, trees: Sequence[Grown], params: dict[str, Any]) -> Fit:
        link: Link = Mean()
        if len(self._prior):
            link = Binary("identity") if len(self._prior) == 2 else Shares(self._prior)
        edges, centre, scale = self._edges, self._centre, self._scale
        batch = max(1, 200_000 // (trees[0].structure.node_count * self.sample.n_scores))
        scorer = assemble(
            (
                _nodes(trees[at : at + batch], edges, scale / len(trees))
                for at in range(0, len(trees), batch)
            ),
            np.full(self.sample.n_scores, centre),
            np.zeros(len(edges), dtype=bool),
        )

        def estimate(Z: Array) -> Array:
            ranks = np.column_stack(list(map(np.searchsorted, edges, Z.T))).astype(np.float32)
            ranks[np.isnan(Z)] = np.nan
            return centre + scale * _average(trees, ranks)

        return Fit([scorer], link, estimate, params)


def _rank(values: Array, ranks: Array) -> Array:
    """Fill in the values' ranks, and return the edges between them, closed by infinity.

    A value's rank is the number of edges below it.
    """
    is_known = ~np.isnan(values)
    distinct, index = np.unique(values[is_known], return_inverse=True)
    step = len(distinct) // _MOST_RANKS + 1
    ranks[:] = np.nan
    ranks[is_known] = index // step
    below, above = distinct[step - 1 : -1 : step], distinct[step::step]
    halfway = below / 2 + above / 2
    # Between neighbouring floats, halfway rounds to one of them.
    return np.append(np.where(halfway < above, halfway, below), np.inf)


def _average(trees: Sequence[Grown], ranks: Array) -> Array:
    return sum((tree.predict(ranks) for tree in trees[1:]), trees[0].predict(ranks)) / len(trees)


def _place_classes(ranks: Array, y: Array) -> Array:
    """Return a point for each class: the centre of its rows, and a little that is its own.

    A regression tree on these points splits between classes and stops at pure leaves, as a
    classifier would, at a cost that does not grow with their number.
    """
    counts = np.bincount(y)
    scaled = np.nan_to_num(ranks, nan=-1.0)
    centres = np.column_stack([np.bincount(y, column) / counts for column in scaled.T])
    centres = (centres - centres.mean(axis=0)) / scaled.std(axis=0).clip(1e-6)
    left, sizes, _ = np.linalg.svd(centres, full_matrices=False)
    own = np.random.default_rng(0).normal(0, 0.1, (len(counts), 2))
    return np.hstack([(left * sizes)[:, :_CLASS_DIMENSIONS], own])


def _nodes(trees: Sequence[Grown], edges: list[Array], scale: float) -> Nodes:
    def joined(name: str) -> Array:
        return np.concatenate([getattr(tree.structure, name) for tree in trees])

    sizes = [tree.structure.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    shift = np.repeat(roots, sizes)
    feature = np.where(joined("children_left") < 0, LEAF, joined("feature"))
    rank, threshold = joined("threshold"), np.zeros(len(feature))
    order = np.argsort(feature, kind="stable")
    for own, at in zip(
        edges, np.split(order, np.searchsorted(feature[order], range(len(edges))))[1:], strict=True
    ):
        # A split of the gaps from all values has an infinite threshold.
        threshold[at] = own[np.minimum(rank[at], len(own) - 1).astype(np.int64)]
    values = [tree.values for tree in trees]
    stacked = np.concatenate(values) if isinstance(values[0], np.ndarray) else sparse.vstack(values)
    return Nodes(
        roots=roots,
        feature=feature,
        threshold=threshold,
        left=joined("children_left") + shift,
        right=joined("children_right") + shift,
        gap_goes_left=joined("missing_go_to_left"),
        cover=joined("weighted_n_node_samples"),
        values=sparse.csr_array(stacked) * scale,
    )
