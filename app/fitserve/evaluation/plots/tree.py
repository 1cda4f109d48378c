"""The plot of a tree's first splits."""

import numpy as np
from matplotlib.figure import Figure

from fitserve.evaluation.bands import show_value
from fitserve.evaluation.plots.material import Material, compact, short, short_all
from fitserve.evaluation.plots.theme import muted, shades
from fitserve.scoring.columns import Category
from fitserve.scoring.features import UNKNOWN_CODE, Codes
from fitserve.scoring.trees import LEAF, Trees

_DEPTH = 3
_LINE_INCHES = 0.135


def tree(figure: Figure, material: Material) -> str:
    """Grow it from left to right, since text is wide and the figure is not."""
    member = material.artifact.targets[material.target].members[0]
    trees, codes = member.scorers[0], member.features
    assert isinstance(trees, Trees)
    assert isinstance(codes, Codes)
    is_alone = len(trees.roots) == len(member.scorers) == 1
    axes = figure.add_subplot()
    axes.axis("off")
    ends: list[int] = []

    def draw(node: int, depth: int) -> float:
        is_leaf = trees.feature[node] == LEAF
        if is_leaf or depth == _DEPTH:
            y = float(len(ends))
            ends.append(depth)
        else:
            yes, no = (draw(int(trees.left[node]) + side, depth + 1) for side in (0, 1))
            y = (yes + no) / 2
            fork = [depth + 1, depth, depth, depth + 1], [yes, yes, no, no]
            axes.plot(*fork, color=muted(), linewidth=0.8)
            for word, at, side in (("yes", yes, "bottom"), ("no", no, "top")):
                axes.text(depth, at, word, size=7.5, color=muted(), va=side)
        lines = [] if is_leaf else [_describe_split(material, trees, codes, node)]
        if is_alone and (is_leaf or depth == _DEPTH):
            lines.append(_describe_mean(material, trees, node))
        lines.append(f"{trees.cover[node] / trees.cover[trees.roots[0]]:.1%} of rows")
        box = {"boxstyle": "round", "fc": shades()(0.3 if is_leaf else 0.1), "ec": "none"}
        axes.text(depth, y, "\n".join(lines), ha="center", va="center", size=8, bbox=box)
        return y

    draw(int(trees.roots[0]), 0)
    axes.set(xlim=(-0.5, max(ends) + 0.5), ylim=(len(ends) - 0.5, -0.5))
    figure.set_figheight(1 + _LINE_INCHES * (4 + is_alone) * len(ends))
    return "Leaves have the stronger colour" if is_alone else "The first of the model's trees"


def _describe_split(material: Material, trees: Trees, codes: Codes, node: int) -> str:
    place, threshold = trees.feature[node], trees.threshold[node]
    # LightGBM splits just above 0, and not at it.
    threshold = 0.0 if abs(threshold) < 1e-30 else threshold
    member = material.artifact.targets[material.target].members[0]
    column = member.describe(material.artifact.features)[place][1]
    if not isinstance(column, Category):
        test = (
            "has a value"
            if threshold > 1e299
            else f"\N{LESS-THAN OR EQUAL TO} {show_value(column, threshold)}"
        )
        return f"{short(column.name, 20)}\n{test}"
    table = codes.codes[codes.starts[place] : codes.starts[place + 1]]
    left = [
        level
        for level, code in zip([*short_all(column.levels, 16), "(missing)"], table, strict=True)
        if code != UNKNOWN_CODE
        and not (
            trees.sets[int(threshold + code)] if trees.splits_by_set[place] else code > threshold
        )
    ]
    count = max(1, int((np.cumsum([len(level) + 2 for level in left]) <= 20).sum()))
    rest = f" +{len(left) - count:,}" if len(left) > count else ""
    return f"{short(column.name, 20)} is\n{', '.join(left[:count])}{rest}"


def _describe_mean(material: Material, trees: Trees, node: int) -> str:
    """Say what the tree answers, on average, for the training rows that reach a node."""
    scores, level = trees.bias.copy(), np.array([node])
    while len(level):
        is_leaf = trees.feature[level] == LEAF
        for leaf in level[is_leaf].tolist():
            entries = slice(*trees.entry_starts[leaf : leaf + 2])
            scores[trees.entry_scores[entries]] += (
                trees.entry_values[entries] * trees.cover[leaf] / trees.cover[node]
            )
        level = np.concatenate([trees.left[level[~is_leaf]] + side for side in (0, 1)])
    answer = material.artifact.targets[material.target].members[0].link.apply(scores[None])[0]
    if classes := material.artifact.classes:
        return f"{short(classes[answer.argmax()], 14)} ({answer.max():.0%})"
    return f"mean {compact(answer[0])}"
