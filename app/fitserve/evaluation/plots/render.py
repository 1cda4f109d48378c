"""Draws a plot of a given kind."""

import warnings
from collections.abc import Callable
from io import BytesIO
from threading import Lock

import matplotlib
from matplotlib.figure import Figure

from fitserve.evaluation.plots import fitting, quality, shape
from fitserve.evaluation.plots.kinds import check_applies
from fitserve.evaluation.plots.material import Material
from fitserve.evaluation.plots.theme import THEMES
from fitserve.schemas.reports import PlotKind, ThemeName

_DRAW: dict[PlotKind, Callable[[Figure, Material], None]] = {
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
    "tree": shape.tree,
}
# Matplotlib shares its fonts between figures, and is not safe for threads.
_LOCK = Lock()

matplotlib.rcParams.update(
    {
        # Users' text stays text: it is neither drawn as outlines nor read as mathematics.
        "svg.fonttype": "none",
        "text.parse_math": False,
        "svg.hashsalt": "fitserve",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)
# The viewer's fonts draw the text, so it does not matter which letters ours lack.
warnings.filterwarnings("ignore", "Glyph .* missing from font")


def render(kind: PlotKind, material: Material, theme: ThemeName) -> bytes:
    check_applies(kind, material)
    buffer = BytesIO()
    with _LOCK, matplotlib.rc_context(THEMES[theme].settings()):
        figure = Figure(figsize=(6.8, 4.6), layout="constrained")
        _DRAW[kind](figure, material)
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
