"""A linear model's terms: their columns, their names, and their coefficients on the raw scale."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product
from math import comb, prod

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from fitserve.errors import InvalidRequest
from fitserve.scoring.columns import Category, Column
from fitserve.scoring.features import REFERENCE, Design, Scaled

INTERCEPT = "(Intercept)"
GAP = "(missing)"
MOST_PRODUCTS = 5000

Term = tuple[int, ...]


def add_products(design: Design, degree: int, interactions: bool | list[tuple[int, int]]) -> Design:
    """Add powers of numbers, and products of all features or of some pairs, lowest orders first."""
    starts = np.cumsum([0, *(block.width for block in design.blocks)]).tolist()

    def factors(feature: int, order: int) -> list[Term]:
        if order == 1:
            return [(column,) for column in range(starts[feature], starts[feature + 1])]
        is_power = isinstance(design.blocks[feature], Scaled) and order <= degree
        return [(starts[feature],) * order] if is_power else []

    def terms(features: tuple[int, ...], order: int) -> Iterator[Term]:
        if len(features) == 1:
            yield from factors(features[0], order)
            return
        for own in range(1, order - len(features) + 2):
            for head in factors(features[0], own):
                yield from (head + tail for tail in terms(features[1:], order - own))

    def all_terms() -> Iterator[Term]:
        used = [feature for feature, block in enumerate(design.blocks) if block.width]
        for order in range(2, max(degree, 2) + 1):
            for size in range(1, (order if interactions is True else 1) + 1):
                for features in combinations(used, size):
                    yield from terms(features, order)
            if order == 2 and isinstance(interactions, list):
                for pair in sorted({tuple(sorted(pair)) for pair in interactions}):
                    yield from terms(pair, 2)

    wanted = list(islice(all_terms(), MOST_PRODUCTS + 1))
    if len(wanted) > MOST_PRODUCTS:
        raise InvalidRequest(
            f"`degree` and `interactions` make over {MOST_PRODUCTS:,} terms. List the pairs that "
            "matter in `interactions`, or use `boosting`, which finds them itself."
        )
    column_of = {term: at for at, term in enumerate([*zip(range(starts[-1])), *wanted])}
    return replace(design, products=[(column_of[term[:-1]], term[-1]) for term in wanted])


@dataclass(frozen=True)
class Terms:
    """One for each column of the design matrix, the intercept's included."""

    design: Design
    columns: list[Column]
    intercept: bool

    @cached_property
    def all(self) -> list[Term]:
        return [(), *self.design.terms] if self.intercept else self.design.terms

    @property
    def degree(self) -> int:
        return max((term.count(column) for term in self.all for column in term), default=1)

    @cached_property
    def parts(self) -> list[tuple[str, str | None]]:
        """The feature of each column before the products, and its level if it stands for one."""
        parts: list[tuple[str, str | None]] = []
        for column, block in zip(self.columns, self.design.blocks, strict=True):
            levels: Mapping[int, str | None] = {0: None, 1: GAP}
            if not isinstance(block, Scaled):
                levels = level_names(column, block.slots.tolist())
            parts += [(column.name, levels[slot]) for slot in range(block.width)]
        return parts

    @cached_property
    def names(self) -> list[str]:
        plain = [name if level is None else f"{name}={level}" for name, level in self.parts]

        def name(term: Term) -> str:
            powers = {plain[column]: term.count(column) for column in term}
            return ":".join(x if power == 1 else f"{x}^{power}" for x, power in powers.items())

        return [name(term) or INTERCEPT for term in self.all]

    @property
    def reference_levels(self) -> dict[str, str]:
        return {
            column.name: level_names(column, block.slots.tolist())[REFERENCE]
            for column, block in zip(self.columns, self.design.blocks, strict=True)
            if not isinstance(block, Scaled) and REFERENCE in block.slots
        }

    def features_in(self, term: Term) -> set[int]:
        return {self.design.owners[column] for column in term}

    def to_own_scale(self) -> sparse.csr_array:
        """Return the matrix that turns fitted coefficients into those of the raw terms.

        In those, a number counts as 0 where it has a gap, and the gap's term carries the effect.
        """
        place = {term: at for at, term in enumerate(self.all)}
        entries = []
        for at, term in enumerate(self.all):
            expansions = [
                self._expand(column, term.count(column)) for column in dict.fromkeys(term)
            ]
            for parts in product(*expansions):
                raw = tuple(column for part, _ in parts for column in part)
                entries.append((prod(weight for _, weight in parts), place[raw], at))
        weights, rows, columns = zip(*entries, strict=True)
        shape = len(place), len(place)
        return sparse.csr_array((np.array(weights, dtype=float), (rows, columns)), shape=shape)

    def _expand(self, column: int, power: int) -> list[tuple[Term, float]]:
        """Write a power of a standardised column as a sum of raw terms."""
        owners = self.design.owners
        block = self.design.blocks[owners[column]]
        if not isinstance(block, Scaled) or (column and owners[column - 1] == owners[column]):
            return [((column,), 1.0)]
        shift, unit = np.float64(-block.centre / block.scale), np.float64(1 / block.scale)
        parts: list[tuple[Term, float]] = [
            ((column,) * own, comb(power, own) * shift ** (power - own) * unit**own)
            for own in range(0 if shift else power, power + 1)
        ]
        if block.marks_gaps:
            parts.append(((column + 1,), (block.fill * unit + shift) ** power - shift**power))
        return parts


def level_names(column: Column, slots: list[int]) -> dict[int, str]:
    """Name each slot of a category after its level, or `(other)` where rare levels share it."""
    assert isinstance(column, Category)
    names: dict[int, str] = {}
    for level, slot in zip([*column.levels, GAP], slots, strict=True):
        names[slot] = "(other)" if slot in names else level
    return names
