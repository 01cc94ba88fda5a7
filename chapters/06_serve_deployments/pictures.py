"""The parts of a Ray Serve application."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, frame, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, picture

__all__ = ["serve_diagram"]


@picture
def serve_diagram(figure: Figure) -> str:
    """Draw a proxy, a controller and three replicas."""
    axes = canvas(figure.subplots(), 22, 8)
    frame(axes, (5, 0.9), (16.8, 7), _("Ray cluster"))
    box(axes, (0, 1.5), (3.4, 1.7), ORANGE, "curl", **CODE_FONT)
    arrow(axes, (3.4, 2.35), (5.6, 2.35))
    label(axes, (4.2, 1.9), "HTTP", fontsize=9)
    box(axes, (5.6, 1.5), (3.4, 1.7), GREEN, _("Proxy"))
    box(axes, (5.6, 5.6), (3.4, 1.7), ORANGE, _("Handle"))
    frame(axes, (11.6, 2), (4.6, 5.5), _("Deployment"), BLUE)
    for row in range(3):
        top = 2.3 + 1.7 * row
        box(axes, (12, top), (3.8, 1.4), BLUE, _("Replica"))
        for start in (2.35, 6.45):
            arrow(axes, (9, start), (12, top + 0.7))
    box(axes, (17.9, 3.85), (3.5, 1.7), GREY, _("Controller"))
    arrow(axes, (17.9, 4.7), (16.2, 4.7))
    return _("A proxy and a handle pass calls to three replicas, which a controller keeps alive.")
