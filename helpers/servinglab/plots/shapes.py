"""Boxes, labels and arrows for diagrams."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from servinglab.plots.style import BLUE, GREY, INK, RED

Point = tuple[float, float]
CODE_FONT: dict[str, Any] = {"family": "monospace", "fontsize": 9}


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


def frame(axes: Axes, corner: Point, size: Point, title: str, colour: str = GREY) -> None:
    box(axes, corner, size, colour, fill=0.06)
    label(axes, (corner[0] + size[0] / 2, corner[1] - 0.45), title)


def draw_stages(figure: Figure, stages: Sequence[tuple[str, str]]) -> None:
    figure.set_figheight(2.1)
    axes = canvas(figure.subplots(), 4.5 * len(stages) - 0.7, 5)
    for index, (name, message) in enumerate(stages):
        left = 4.5 * index
        if index:
            arrow(axes, (left - 0.7, 1), (left, 1))
        box(axes, (left, 0), (3.8, 2), BLUE, name, fontsize=9.5)
        arrow(axes, (left + 1.9, 2), (left + 1.9, 3.1), colour=RED)
        box(axes, (left, 3.1), (3.8, 1.8), RED, message, fill=0.12, **CODE_FONT | {"fontsize": 8.5})
