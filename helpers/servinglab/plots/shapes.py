"""Boxes, labels and arrows for diagrams."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from servinglab.plots.style import GREY, INK

Point = tuple[float, float]


def canvas(axes: Axes, width: float, height: float) -> Axes:
    """Bare axes whose origin is at the top left."""
    axes.set(xlim=(-0.1, width + 0.1), ylim=(height + 0.1, -0.1))
    axes.set_axis_off()
    return axes


def box(
    axes: Axes,
    corner: Point,
    size: Point,
    colour: str,
    text: str = "",
    *,
    fill: float = 0.25,
    **text_style: Any,
) -> None:
    axes.add_patch(Rectangle(corner, *size, facecolor=to_rgba(colour, fill), edgecolor=colour))
    if text:
        label(axes, (corner[0] + size[0] / 2, corner[1] + size[1] / 2), text, **text_style)


def label(axes: Axes, at: Point, text: str, **style: Any) -> None:
    axes.text(*at, text, **{"ha": "center", "va": "center", "color": INK, **style})


def arrow(axes: Axes, start: Point, end: Point, *, style: str = "->", colour: str = GREY) -> None:
    line = {"arrowstyle": style, "color": colour, "linewidth": 1.4, "shrinkA": 1, "shrinkB": 1}
    axes.annotate("", end, start, arrowprops=line)
