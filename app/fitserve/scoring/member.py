"""A member: one fitted model inside an artifact."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.columns import Column
from fitserve.scoring.dense import Kernel, Linear, Network
from fitserve.scoring.derivation import Derived, Kept, Tokens
from fitserve.scoring.features import Design, Features
from fitserve.scoring.folded import Folded
from fitserve.scoring.links import Link
from fitserve.scoring.trees import LEAF, Trees

Scorer = Linear | Trees | Kernel | Network

# Rows are scored in blocks whose widest matrix holds about this many numbers.
_BLOCK_NUMBERS = 2**19


class Member(Part):
    """Features, then scorers side by side, then a link."""

    features: Features
    scorers: list[Scorer]
    link: Link
    weight: float = 1.0
    """Its share in the average of a target's members."""
    input_means: np.ndarray | None = None
    """The mean of each encoded column in training, which linear explanations start from."""
    derived: list[Derived] = []
    """The columns that the features take, if they are not the reader's own."""

    def describe(self, columns: Sequence[Column]) -> list[tuple[int, Column]]:
        """Return each column that the features take, after the place of its source."""
        if not self.derived:
            return list(enumerate(columns))
        return [
            (one.source, own) for one in self.derived for own in one.describe(columns[one.source])
        ]

    def encode(self, X: Array) -> Array:
        return self.features.apply(self._derive(X) if self.derived else X)

    def _derive(self, X: Array) -> Array:
        sources, computed = self._derivation
        columns = X.take(sources, axis=1)
        for places, part in computed:
            columns[:, places] = part.apply(X)
        return columns

    @cached_property
    def _derivation(self) -> tuple[Array, list[tuple[slice, Derived]]]:
        """Each derived column's source, and the places of those that are more than a copy."""
        sources: list[int] = []
        computed: list[tuple[slice, Derived]] = []
        for part in self.derived:
            width = len(part.bias) if isinstance(part, Tokens) else 1
            if not isinstance(part, Kept):
                computed.append((slice(len(sources), len(sources) + width), part))
            sources += [part.source] * width
        return np.array(sources), computed

    @cached_property
    def sources(self) -> Array | None:
        """The reader's column behind each encoded one, unless some are products of several."""
        design, owners = self.features, list(range(self.features.width))
        if isinstance(design, Design):
            if design.products:
                return None
            owners = list(design.owners)
            for column, _, _ in design.ramps:
                owners.append(owners[column])
        return self._derivation[0][owners] if self.derived else np.array(owners, dtype=np.int64)

    def find_read(self) -> Array | slice:
        """Return the reader's columns that can bear on its scores."""
        if self.sources is None:
            return slice(None)
        is_read = np.zeros(len(self.sources), dtype=bool)
        for scorer in self.scorers:
            if isinstance(scorer, Trees):
                is_read[scorer.feature[scorer.feature != LEAF]] = True
            else:
                is_read |= scorer.weights.any(axis=1) if isinstance(scorer, Linear) else True
        return self.sources[is_read]

    @cached_property
    def _folded(self) -> Folded | None:
        design, (scorer, *others) = self.features, self.scorers
        if others or not (isinstance(design, Design) and isinstance(scorer, Linear)):
            return None
        is_plain = scorer.width == 1 and not (design.products or design.squash)
        return Folded(design, scorer) if is_plain else None

    @cached_property
    def cost(self) -> int:
        """Roughly, the multiplications that one row takes."""
        return (
            200 * len(self.derived)
            + 10 * self.features.width
            + sum(scorer.cost for scorer in self.scorers)
        )

    def score(self, X: Array) -> Array:
        if self._folded:
            return self._folded.score(self._derive(X) if self.derived else X)
        Z = self.encode(X)
        if len(self.scorers) == 1:
            return self.scorers[0].score(Z)
        return np.concatenate([scorer.score(Z) for scorer in self.scorers], axis=1)

    def predict(self, X: Array, offset: Array | None = None) -> Array:
        """Return (n_rows, n_classes) probabilities, or (n_rows, 1) means."""
        if len(X) > self.block_rows:
            return in_blocks(
                lambda rows: self.predict(X[rows], None if offset is None else offset[rows]),
                len(X),
                self.block_rows,
            )
        scores = self.score(X)
        return self.link.apply(scores if offset is None else scores + offset[:, None])

    @cached_property
    def block_rows(self) -> int:
        inputs = max(1, len(self.derived)) if self._folded else self.features.width
        width = max(inputs, sum(scorer.width for scorer in self.scorers))
        return max(16, _BLOCK_NUMBERS // width)


def in_blocks(compute: Callable[[slice], Array], n_rows: int, size: int) -> Array:
    """Fill one array from runs of rows, without holding the runs and their join at once."""
    first = compute(slice(0, size))
    whole = np.empty((n_rows, *first.shape[1:]), dtype=first.dtype)
    whole[:size] = first
    for start in range(size, n_rows, size):
        whole[start : start + size] = compute(slice(start, start + size))
    return whole


def average(members: list[Member], X: Array, offset: Array | None = None) -> Array:
    if len(members) == 1:
        return members[0].predict(X, offset)
    total = members[0].weight * members[0].predict(X, offset)
    for member in members[1:]:
        total += member.weight * member.predict(X, offset)
    return total
