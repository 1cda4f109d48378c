"""Draws a plot of a given kind."""

import warnings
from collections.abc import Callable
from io import BytesIO
from threading import Lock
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, ScalarFormatter
from matplotlib.transforms import offset_copy

from fitserve.evaluation.plots import fitting, quality, shape, tree
from fitserve.evaluation.plots.kinds import KINDS
from fitserve.evaluation.plots.material import Material, compact
from fitserve.evaluation.plots.theme import THEMES, muted
from fitserve.schemas.reports import PlotKind, ThemeName

# Each returns the line that goes under the title.
_DRAW: dict[PlotKind, Callable[[Figure, Material], str]] = {
    "roc": quality.roc,
    "precision_recall": quality.precision_recall,
    "calibration": quality.calibration,
    "confusion": quality.confusion,
    "lift": quality.lift,
    "residuals": quality.residuals,
    "importance": quality.importance,
    "loss": fitting.loss,
    "path": fitting.path,
    "effects": shape.effects,
    "boundary": shape.boundary,
    "tree": tree.tree,
}
_MARGIN_INCHES, _LINE_INCHES = 0.08, 0.2
# Matplotlib shares its fonts and settings between figures, and is not safe for threads.
_LOCK = Lock()

matplotlib.rcParams.update(
    {
        # Users' text stays text: it is neither drawn as outlines nor read as mathematics.
        "svg.fonttype": "none",
        "text.parse_math": False,
        "svg.hashsalt": "fitserve",
        # All plots have this width, so that their text has one size when they stand side by side.
        "figure.figsize": (5.6, 4.4),
        "figure.constrained_layout.w_pad": 0.08,
        "figure.constrained_layout.h_pad": 0.06,
        "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
        "font.size": 9.5,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 9.5,
        "xtick.labelsize": 9,
        "ytick.labelsize": 9,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "lines.linewidth": 1.8,
        "lines.markersize": 5,
        "legend.fontsize": 9,
        "legend.frameon": False,
        "legend.handlelength": 1.2,
    }
)
# The viewer's fonts draw the text, so it does not matter which letters ours lack.
warnings.filterwarnings("ignore", "Glyph .* missing from font")


class _CompactTicks(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        # The tick at 0 is a sum of steps, and may have their rounding error.
        is_zero = abs(x) < 1e-9 * max(map(abs, self.locs), default=0)
        return self.fix_minus(compact(0 if is_zero else x, digits=8))


def render(kind: PlotKind, material: Material, theme: ThemeName, *, has_title: bool) -> bytes:
    """Return the SVG of a plot that applies."""
    buffer = BytesIO()
    with _LOCK, matplotlib.rc_context(THEMES[theme].settings()):
        figure = Figure(layout="constrained")
        _add_heading(
            figure, KINDS[kind].title if has_title else None, _DRAW[kind](figure, material)
        )
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), ScalarFormatter):
                axis.set_major_formatter(_CompactTicks())
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _add_heading(figure: Figure, title: str | None, note: str) -> None:
    lines: list[tuple[str, dict[str, Any]]] = [(note, {"size": 9, "color": muted()})]
    if title:
        lines.insert(0, (title, {"size": 11.5, "weight": "bold"}))
    for number, (text, style) in enumerate(lines, 1):
        place = offset_copy(figure.transFigure, figure, x=_MARGIN_INCHES, y=-number * _LINE_INCHES)
        figure.text(0, 1, text, transform=place, **style)
    inches = _MARGIN_INCHES + len(lines) * _LINE_INCHES
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - inches / figure.get_figheight()))
