"""A gateway's tiers and the models behind them."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, frame, label
from servinglab.plots.style import BLUE, GREEN, ORANGE, picture

__all__ = ["gateway_diagram"]


@picture
def gateway_diagram(figure: Figure) -> str:
    """Draw how callers name a tier, and the gateway calls a model."""
    figure.set_figheight(2.7)
    axes = canvas(figure.subplots(), 22, 7)
    box(axes, (0, 3), (3, 1.7), ORANGE, _("Users"))
    arrow(axes, (3, 3.85), (6, 3.85))
    label(axes, (4.5, 3.3), _("tier"))
    frame(axes, (6, 0.9), (5.4, 5.9), _("Gateway"), GREEN)
    frame(axes, (16.4, 0.9), (5.4, 5.9), _("Upstream"), BLUE)
    tiers = {"fast": "small", "balanced": "medium", "precise": "large"}
    for row, (tier, model) in enumerate(tiers.items()):
        top = 1.3 + 1.8 * row
        box(axes, (6.5, top), (4.4, 1.4), GREEN, tier, **CODE_FONT)
        box(axes, (16.9, top), (4.4, 1.4), BLUE, model, **CODE_FONT)
        arrow(axes, (10.9, top + 0.7), (16.9, top + 0.7))
    label(axes, (13.9, 1.4), _("model and key"))
    return _("Users name a tier. The gateway maps it to a model, and adds the upstream's key.")
