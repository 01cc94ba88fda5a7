"""Serve's queue in front of vLLM's."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, Point, arrow, box, canvas, frame, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, picture

__all__ = ["two_queues_diagram"]


def _requests(axes: Axes, corner: Point, count: int, colour: str, columns: int) -> None:
    for index in range(count):
        at = (corner[0] + 0.7 * (index % columns), corner[1] + 0.7 * (index // columns))
        box(axes, at, (0.5, 0.5), colour, fill=0.8)


@picture
def two_queues_diagram(figure: Figure) -> str:
    """Draw Serve's queue in front of a replica, and vLLM's batch inside it."""
    figure.set_figheight(2.5)
    axes = canvas(figure.subplots(), 22, 6.4)
    box(axes, (0, 2.3), (2.8, 1.7), ORANGE, _("Users"))
    arrow(axes, (2.8, 3.15), (4, 3.15))
    frame(axes, (4, 0.9), (4.6, 4.4), _("Serve's queue"), GREEN)
    _requests(axes, (4.65, 1.8), 15, ORANGE, 5)
    arrow(axes, (8.6, 3.15), (14, 3.15))
    label(axes, (11.3, 2.6), "max_ongoing_requests", **CODE_FONT)
    frame(axes, (14, 0.9), (7.8, 4.4), _("A replica, with vLLM's batch"), BLUE)
    for place in range(40):
        box(axes, (14.5 + 0.7 * (place % 10), 1.8 + 0.7 * (place // 10)), (0.5, 0.5), GREY, fill=0)
    _requests(axes, (14.5, 1.8), 5, BLUE, 10)
    label(axes, (6.3, 5.9), "max_queued_requests", **CODE_FONT)
    label(axes, (17.9, 5.9), "max_num_seqs", **CODE_FONT)
    return _("Fifteen requests wait in Serve, while vLLM runs five and has many empty places.")
