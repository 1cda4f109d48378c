"""The colours of plots, on a light or a dark card."""

from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.typing import ColorType

from fitserve.schemas.reports import ThemeName

# Drawing names colours by their part, as `PAPER` or `C0`, so that it need not know the theme.
ACCENT, SECOND = "C0", "C1"


@dataclass(frozen=True)
class Theme:
    paper: str
    ink: str
    muted: str
    grid: str
    series: str
    """The accent, and then colours that stand apart from it and from each other."""

    def settings(self) -> dict[Any, Any]:
        return {
            "axes.prop_cycle": f"cycler(color={self.series.split()})",
            "grid.color": self.grid,
            **dict.fromkeys(["figure.facecolor", "axes.facecolor"], self.paper),
            **dict.fromkeys(["text.color", "axes.labelcolor"], self.ink),
            **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], self.muted),
        }


THEMES: dict[ThemeName, Theme] = {
    "light": Theme(
        "#ffffff",
        "#1c2128",
        "#5d6673",
        "#e8ebef",
        "#0f766e #d97706 #4f46e5 #db2777 #0ea5e9 #65a30d #a855f7 #92400e #dc2626 #64748b",
    ),
    "dark": Theme(
        "#171b21",
        "#e6e9ee",
        "#98a2b0",
        "#2a303a",
        "#4fd1c0 #fbbf24 #818cf8 #f472b6 #38bdf8 #a3e635 #d8b4fe #d6a77a #f87171 #94a3b8",
    ),
}


def paper() -> ColorType:
    return matplotlib.rcParams["axes.facecolor"]


def ink() -> ColorType:
    return matplotlib.rcParams["text.color"]


def muted() -> ColorType:
    return matplotlib.rcParams["axes.edgecolor"]


def shades() -> LinearSegmentedColormap:
    """From the background to the accent."""
    return LinearSegmentedColormap.from_list("shades", [paper(), ACCENT])


def guide() -> dict[str, Any]:
    return {"color": muted(), "linestyle": "--", "linewidth": 1}
