"""Which requests stay on our own servers, and which may leave."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

__all__ = ["routing_diagram"]


@picture
def routing_diagram(figure: Figure) -> str:
    """Draw what stays on the premises, and the one guarded way out."""
    axes = canvas(figure.subplots(), 22, 7.6)
    box(axes, (0, 0), (15.5, 7.5), GREY, fill=0.05)
    label(axes, (0.3, 0.6), _("The building"), ha="left", weight="bold")
    box(axes, (0.6, 2.6), (3.6, 2.4), ORANGE, "FastAPI")
    for top in (0.5, 2.2):
        box(axes, (9, top), (3.6, 1.4), GREEN, "Triton")
        arrow(axes, (4.2, 3.2), (9, top + 0.7))
    label(axes, (6.4, 1.3), _("own models"), fontsize=9)
    box(axes, (11.9, 4.9), (3.6, 1.8), RED, _("Regulated?"))
    arrow(axes, (4.2, 4.4), (11.9, 5.8))
    label(axes, (7.4, 6.1), _("general questions,\nand the fallback"), fontsize=9)
    label(axes, (13.7, 4.4), _("yes: refuse"), fontsize=9)
    arrow(axes, (15.5, 5.8), (18, 5.8))
    label(axes, (16.75, 5.3), _("no"), fontsize=9)
    box(axes, (18, 4.6), (4, 2.4), BLUE, _("Upstream"))
    return _("Own models run on Triton. Only requests that are not regulated may go upstream.")
