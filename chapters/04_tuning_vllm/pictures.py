"""The limits that vLLM's flags set."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREY, ORANGE, RED, picture

__all__ = ["limits_diagram"]


@picture
def limits_diagram(figure: Figure) -> str:
    """Draw what each of the four tuning flags bounds."""
    figure.set_figheight(3.3)
    axes = canvas(figure.subplots(), 20, 8.2)
    box(axes, (5.2, 1.9), (9.6, 4.4), GREY, fill=0.06)
    for row, (held, new) in enumerate([(8.4, 0.4), (4.2, 0.4), (2, 3.4), (6, 0.4)]):
        box(axes, (5.6, 2.2 + row), (held, 0.8), BLUE)
        box(axes, (5.6 + held, 2.2 + row), (new, 0.8), ORANGE, fill=0.8)
    arrow(axes, (5.6, 1.45), (14.4, 1.45), style="<->", colour=RED)
    label(axes, (10, 0.2), "--max-model-len", **CODE_FONT)
    label(axes, (10, 0.85), _("tokens in one request"))
    arrow(axes, (4.7, 2.2), (4.7, 6), style="<->", colour=RED)
    label(axes, (2.2, 3.6), "--max-num-seqs", **CODE_FONT)
    label(axes, (2.2, 4.7), _("requests running\nat once"))
    arrow(axes, (15.2, 4.6), (11.1, 4.6), colour=ORANGE)
    label(axes, (17.6, 3.5), "--max-num-\nbatched-tokens", **CODE_FONT)
    label(axes, (17.6, 4.9), _("new tokens in one\nstep (orange)"))
    label(axes, (10, 6.9), "--gpu-memory-utilization, --kv-cache-memory-bytes", **CODE_FONT)
    label(axes, (10, 7.6), _("the KV cache that all requests share"))
    return _("Four requests in one cache, with the limit that each flag sets.")
