"""Assembles the tree scorer from trees in the form that libraries keep them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fitserve.scoring.arrays import Array
from fitserve.scoring.trees import LEAF, Trees


@dataclass(frozen=True)
class Nodes:
    """Trees side by side, each node before its children. A leaf has `LEAF` as its feature."""

    roots: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    gap_goes_left: Array
    cover: Array
    values: sparse.csr_array
    """(n_nodes, n_scores), with empty rows at the splits."""


def assemble(
    parts: Iterable[Nodes], bias: Array, splits_by_set: Array, sets: Array | None = None
) -> Trees:
    """Renumber nodes so that siblings are adjacent, and join the parts."""
    columns: dict[str, list[Array]] = {}
    values = []
    start = 0
    for nodes in parts:
        splits = np.flatnonzero(nodes.feature != LEAF)
        children = np.column_stack([nodes.left[splits], nodes.right[splits]]).ravel()
        order = np.concatenate([nodes.roots, children])
        left = np.zeros(len(order), dtype=np.int32)
        left[splits] = start + len(nodes.roots) + 2 * np.arange(len(splits))
        for name, column in {
            "roots": start + np.arange(len(nodes.roots), dtype=np.int32),
            "feature": nodes.feature[order].astype(np.int32),
            "threshold": nodes.threshold[order],
            "left": left[order],
            "gap_goes_left": nodes.gap_goes_left[order].astype(bool),
            "cover": nodes.cover[order].astype(np.float32),
        }.items():
            columns.setdefault(name, []).append(column)
        values.append(nodes.values[order])
        start += len(order)
    entries = sparse.vstack(values, format="csr")
    return Trees(
        **{name: np.concatenate(pieces) for name, pieces in columns.items()},
        splits_by_set=splits_by_set,
        sets=np.zeros(0, dtype=np.uint8) if sets is None else sets,
        entry_starts=entries.indptr.astype(np.int32),
        entry_scores=entries.indices.astype(np.int32),
        entry_values=entries.data,
        bias=bias,
    )
