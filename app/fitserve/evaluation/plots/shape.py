"""Plots of what the model does with its features."""

from math import isqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fitserve.evaluation.bands import show_value
from fitserve.evaluation.plots.material import Material, short, short_all
from fitserve.evaluation.plots.theme import SECOND, ink, paper, shades
from fitserve.schemas.reports import MOST_PANELS
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import choose_classes
from fitserve.scoring.columns import Category, Column, Date, Number

_MOST_LEVELS_TRIED, _MOST_LEVELS = 100, 10
_MOST_CURVES, _MOST_REGIONS = 6, 10
_STEPS, _GRID = 40, 80
# In multiplications: about a second. A costly model is asked at fewer points.
_BUDGET = 1e10


def effects(figure: Figure, material: Material) -> str:
    """Partial dependence: the mean answer over the background as one feature moves."""
    artifact, movable = material.artifact, material.movable_features()
    assert artifact.background is not None
    places, classes = movable[:MOST_PANELS], artifact.classes or []
    step = 1 + int(len(places) * _STEPS * len(artifact.background) * artifact.cost / _BUDGET)
    background = artifact.background[min(step, len(artifact.background)) // 2 :: step].copy()
    if artifact.exposure:
        background[:, -1] = 1
    means = [_mean_answers(material, background, place) for place in places]
    outputs = [1] if classes else [material.target]
    if len(classes) > 2:
        movement = sum(np.ptp(one, axis=0) for one in means)
        outputs = sorted(np.argsort(-movement, kind="stable")[:_MOST_CURVES].tolist())
    means = [one[:, outputs] for one in means]

    across = min(2, len(places))
    down = -(-len(places) // across)
    figure.set_figheight(0.6 + (1.6 if down > 1 else 3) * down + 0.5 * (len(classes) > 2))
    # Each in a figure of its own, so that one's long labels take no room from the others.
    panels = figure.subfigures(down, across, squeeze=False).flat
    for place, own, panel in zip(places, means, panels, strict=False):
        # One scale for all, or a feature that does nothing would look as strong as any.
        lines = _draw_effect(panel.add_subplot(), artifact.features[place], own, np.vstack(means))
    if len(classes) > 2:
        labels = short_all([classes[index] for index in outputs], 22)
        figure.legend(lines, labels, loc="outside lower center", ncols=3)
    note = f"Mean predicted {material.outcome}"
    if len(classes) > _MOST_CURVES:
        note += f" of the {_MOST_CURVES} classes that move most"
    return note + f"; {len(places)} of {len(movable):,} features" * (len(places) < len(movable))


def boundary(figure: Figure, material: Material) -> str:
    """The answer over the two most important numbers, with the other features typical."""
    artifact, (x, y) = material.artifact, material.numbers()[:2]
    columns, classes = artifact.features, artifact.classes or []
    steps = np.clip(isqrt(int(_BUDGET / max(1, artifact.cost))), 10, _GRID)
    across, up = (_values(columns[place], steps) for place in (x, y))
    rows = np.tile(artifact.reader.from_rows([artifact.example]).X, (steps, 1))
    rows[:, x] = across
    if artifact.exposure:
        rows[:, -1] = 1
    grid = np.empty((steps, steps))
    for step, value in enumerate(up):
        rows[:, y] = value
        answers = material.predict(rows)
        grid[step] = (
            choose_classes(answers, None)
            if len(classes) > 2
            else answers[:, 1 if classes else material.target]
        )
    axes = figure.add_subplot(xlabel=short(columns[x].name, 60), ylabel=short(columns[y].name, 44))
    axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    axes.grid(False)
    _mark_dates(axes.xaxis, columns[x])
    _mark_dates(axes.yaxis, columns[y])
    dots, labels = (
        np.zeros((0, 3)) if material.dots is None else material.dots,
        short_all(classes, 18),
    )
    dot: dict[str, Any] = {"marker": "o", "ms": 3, "ls": "", "mec": paper(), "mew": 0.3}
    if len(classes) > 2:
        areas = np.bincount(grid.astype(int).ravel(), minlength=len(classes))
        for colour, index in enumerate(np.sort(np.argsort(-areas, kind="stable")[:_MOST_REGIONS])):
            axes.contourf(across, up, grid == index, [0.5, 1.5], colors=[f"C{colour}"], alpha=0.3)
            own = dots[dots[:, 2] == index]
            axes.plot(*own.T[:2], color=f"C{colour}", label=labels[index], **dot)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2.5)
        note = "Predicted class" + f" (the {_MOST_REGIONS} largest)" * (
            len(classes) > _MOST_REGIONS
        )
    else:
        bar = figure.colorbar(axes.contourf(across, up, grid, levels=10, cmap=shades()), aspect=30)
        bar.ax.set_frame_on(False)
        note = f"Predicted {material.outcome}"
        if not classes:
            axes.plot(*dots.T[:2], color=ink(), alpha=0.6, **dot)
        elif len(dots):
            for index, tone in enumerate((ink(), SECOND)):
                own = dots[dots[:, 2] == index]
                axes.plot(*own.T[:2], color=tone, label=labels[index], **dot)
            figure.legend(loc="outside lower center", ncols=2, markerscale=2.5)
    return note + "; dots are rows of the dataset" * bool(len(dots))


def _mean_answers(material: Material, background: Array, place: int) -> Array:
    """Return (n_values, n_outputs) means."""
    values = _values(material.artifact.features[place], _STEPS)
    rows = np.repeat(background, len(values), axis=0)
    rows[:, place] = np.tile(values, len(background))
    return material.predict(rows).reshape(len(background), len(values), -1).mean(axis=0)


def _draw_effect(axes: Axes, column: Column, means: Array, everything: Array) -> list[Line2D]:
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=4)
    ends = [everything.min(), everything.max()]
    if not isinstance(column, Category):
        axes.set_title(short(column.name, 32))
        axes.update_datalim([(0, end) for end in ends], updatex=False)
        _mark_dates(axes.xaxis, column)
        return axes.plot(_values(column, _STEPS), means, lw=1.5)
    shown, title = np.arange(len(means)), short(column.name, 22)
    if len(means) > _MOST_LEVELS:
        order, half = np.argsort(-means[:, 0], kind="stable"), _MOST_LEVELS // 2
        shown = np.r_[order[:half], order[-half:]]
        title = f"{short(column.name, 14)}: {len(shown)} of {len(column.levels):,}"
    labels = short_all([column.levels[at] for at in shown], 20)
    axes.set_title(title)
    axes.set_yticks(range(len(shown)), labels, size=8 if len(shown) < 9 else 7)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.update_datalim([(end, 0) for end in ends], updatey=False)
    return axes.plot(means[shown], range(len(shown)), "o", ms=4.5)


def _values(column: Column, count: int) -> Array:
    if isinstance(column, Category):
        return np.arange(min(len(column.levels), _MOST_LEVELS_TRIED), dtype=float)
    assert isinstance(column, Number | Date)
    return np.linspace(column.low or 0, column.high or 0, count)


def _mark_dates(axis: Axis, column: Column) -> None:
    if isinstance(column, Date):
        ticks = _values(column, 7)[[1, 5]]
        axis.set_ticks(ticks, [show_value(column, tick) for tick in ticks])
