"""Plots of what the model does with its features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from fitserve.evaluation.bands import show_value
from fitserve.evaluation.plots.material import Material, short
from fitserve.evaluation.plots.theme import muted, shades
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import choose_classes
from fitserve.scoring.columns import Category, Column, Date, Word
from fitserve.scoring.features import UNKNOWN_CODE, Codes
from fitserve.scoring.trees import LEAF, Trees

_MOST_PANELS = 24
_MOST_LEVELS = 30
_MOST_CLASSES = 10
_GRID = 80
_TREE_DEPTH = 3


def effects(figure: Figure, material: Material) -> None:
    """Partial dependence: the mean answer over the background as one feature moves."""
    artifact = material.artifact
    assert artifact.background is not None
    background = artifact.background.copy()
    if artifact.exposure:
        background[:, -1] = 1
    classes = artifact.classes or []
    outputs = (
        [material.target]
        if not classes
        else [1]
        if len(classes) == 2
        else range(len(classes))[:_MOST_CLASSES]
    )
    places = material.movable_features()[:_MOST_PANELS]
    across = min(3, len(places))
    down = -(-len(places) // across)
    figure.set_size_inches(max(6, 3.6 * across), 1.2 + 2.7 * down)
    what = (
        f"probability of {short(classes[1])}"
        if len(classes) == 2
        else "probability"
        if classes
        else material.target_name
    )
    figure.suptitle(f"Mean predicted {what}{' for one unit of exposure' * bool(artifact.exposure)}")
    for panel, place in enumerate(places, 1):
        column = artifact.features[place]
        values = _values(column)
        rows = np.repeat(background[None], len(values), axis=0)
        rows[:, :, place] = values[:, None]
        answers = material.predict(rows.reshape(-1, rows.shape[2]))[:, outputs]
        means = answers.reshape(len(values), len(background), -1).mean(axis=1)
        axes = figure.add_subplot(down, across, panel, xlabel=short(column.name))
        lines = axes.plot(values, means, "o" if isinstance(column, Category) else "-")
        _label_ticks(axes, column, values)
    if len(classes) > 2:
        figure.legend(
            lines, [short(classes[index]) for index in outputs], loc="outside lower center", ncols=5
        )


def boundary(figure: Figure, material: Material) -> None:
    """The answer over the two most important numbers, with the other features typical."""
    artifact = material.artifact
    columns, (x, y) = artifact.features, material.numbers()[:2]
    across, up = np.meshgrid(*(_values(columns[place], _GRID) for place in (x, y)))
    rows = np.tile(artifact.reader.from_rows([artifact.example]).X, (across.size, 1))
    rows[:, x], rows[:, y] = across.ravel(), up.ravel()
    title = material.target_name + ", with the other features typical" * (len(columns) > 2)
    axes = figure.add_subplot(
        title=title, xlabel=short(columns[x].name), ylabel=short(columns[y].name)
    )
    axes.grid(False)
    answers = np.concatenate(
        [_decide(material, part) for part in np.array_split(rows, 16)]
    ).reshape(across.shape)
    seen = material.training_rows()
    if not artifact.classes:
        figure.colorbar(axes.contourf(across, up, answers, levels=12))
        if seen:
            axes.plot(
                seen[0][:, x],
                seen[0][:, y],
                ".",
                color="white",
                markeredgecolor="0.3",
                markeredgewidth=0.4,
            )
        return
    shown = np.argsort(
        -np.bincount(answers.ravel(), minlength=len(artifact.classes)), kind="stable"
    )
    for colour, index in enumerate(np.sort(shown[:_MOST_CLASSES])):
        fill = ListedColormap([f"C{colour}"])
        axes.contourf(across, up, answers == index, levels=[0.5, 1.5], cmap=fill, alpha=0.25)
        own = seen[0][seen[1] == index] if seen else rows[:0]
        axes.plot(
            own[:, x], own[:, y], ".", color=f"C{colour}", label=short(artifact.classes[index])
        )
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def tree(figure: Figure, material: Material) -> None:
    """The top of the first tree."""
    member = material.artifact.targets[material.target].members[0]
    trees, codes = member.scorers[0], member.features
    assert isinstance(trees, Trees)
    assert isinstance(codes, Codes)
    is_alone = len(trees.roots) == len(member.scorers) == 1
    figure.set_size_inches(15, 6)
    axes = figure.add_subplot(xlim=(0, 1), ylim=(-_TREE_DEPTH - 0.5, 0.5))
    axes.set_title(
        f"The top of the {'' if is_alone else 'first '}tree: a row that passes a test goes left"
    )
    axes.axis("off")
    pending = [(int(trees.roots[0]), 0.5, 0)]
    while pending:
        node, x, depth = pending.pop()
        is_leaf = trees.feature[node] == LEAF
        lines = [] if is_leaf else [_describe_split(material, trees, codes, node)]
        if is_alone:
            lines.append(_describe_mean(material, trees, node))
        lines.append(f"{trees.cover[node] / trees.cover[trees.roots[0]]:.1%} of rows")
        box = {
            "boxstyle": "round",
            "facecolor": shades()(0.25 if is_leaf else 0.08),
            "edgecolor": muted(),
        }
        axes.text(x, -depth, "\n".join(lines), ha="center", va="center", size=8, bbox=box)
        for side in range(0 if is_leaf or depth == _TREE_DEPTH else 2):
            child = x + (side - 0.5) / 2 ** (depth + 1)
            axes.plot([x, child], [-depth, -depth - 1], color=muted(), linewidth=1)
            pending.append((int(trees.left[node]) + side, child, depth + 1))


def _decide(material: Material, rows: Array) -> Array:
    answers = material.predict(rows)
    if material.artifact.classes:
        return choose_classes(answers, material.artifact.threshold)
    return answers[:, material.target]


def _values(column: Column, count: int = 40) -> Array:
    if isinstance(column, Word):
        return np.zeros(0)
    if isinstance(column, Category):
        return np.arange(min(len(column.levels), _MOST_LEVELS), dtype=float)
    return (
        np.zeros(0)
        if column.low is None or column.high is None
        else np.linspace(column.low, column.high, count)
    )


def _label_ticks(axes: Axes, column: Column, values: Array) -> None:
    if isinstance(column, Category):
        labels = [short(level, 14) for level in column.levels[: len(values)]]
        slant: dict[str, Any] = {"rotation": 90} if sum(map(len, labels)) > 28 else {}
        axes.set_xticks(values, labels, size=8, **slant)
        axes.margins(x=0.3 / len(values))
        if len(values) < len(column.levels):
            axes.set_xlabel(f"{short(column.name)}: {len(values)} of {len(column.levels):,} levels")
    elif isinstance(column, Date):
        ticks = values[[0, len(values) // 2, -1]]
        axes.set_xticks(ticks, [show_value(column, tick) for tick in ticks], size=8)


def _describe_split(material: Material, trees: Trees, codes: Codes, node: int) -> str:
    place, threshold = trees.feature[node], trees.threshold[node]
    member = material.artifact.targets[material.target].members[0]
    column = member.describe(material.artifact.features)[place][1]
    if not isinstance(column, Category):
        test = (
            "has a value"
            if threshold > 1e299
            else f"\N{LESS-THAN OR EQUAL TO} {show_value(column, threshold)}"
        )
        return f"{short(column.name, 20)} {test}"
    table = codes.codes[codes.starts[place] : codes.starts[place + 1]]
    left = [
        level
        for level, code in zip([*column.levels, "(missing)"], table, strict=True)
        if code != UNKNOWN_CODE
        and not (
            trees.sets[int(threshold + code)] if trees.splits_by_set[place] else code > threshold
        )
    ]
    return f"{short(column.name, 20)} is\n{short(', '.join(left), 26)}"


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
        return f"{short(classes[answer.argmax()], 18)} ({answer.max():.0%})"
    return f"mean {answer[0]:.6g}"
