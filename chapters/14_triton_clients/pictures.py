"""A client's timeout beside the timeout of Triton's queue."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

__all__ = ["deadline_diagram"]


@picture
def deadline_diagram(figure: Figure) -> str:
    """Draw the stages of a request, and which of them each time limit covers."""
    figure.set_figheight(2.7)
    axes = canvas(figure.subplots(), 20, 6.4)
    stages = [
        (_("Encode"), 2.8, ORANGE),
        (_("Send"), 2.8, GREEN),
        (_("Wait in the queue"), 5.2, GREY),
        (_("Run the model"), 5.6, BLUE),
        (_("Reply"), 3.6, GREEN),
    ]
    left = 0.0
    for text, width, shade in stages:
        box(axes, (left, 2.4), (width, 1.4), shade, text)
        left += width
    arrow(axes, (2.8, 1.8), (20, 1.8), style="|-|", colour=RED)
    label(axes, (11.4, 0.3), "client_timeout", **CODE_FONT)
    label(axes, (11.4, 1.05), _("The client's deadline, in seconds"))
    arrow(axes, (5.6, 4.4), (10.8, 4.4), style="|-|", colour=RED)
    label(axes, (8.2, 5.3), "default_timeout_microseconds", **CODE_FONT)
    label(axes, (8.2, 6.05), _("The server's limit on queueing, in microseconds"))
    return _(
        "A client's deadline runs from sending to the reply. A server's timeout covers its queue."
    )
