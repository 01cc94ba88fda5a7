"""Static batching beside continuous batching."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import colour, picture

__all__ = ["batching_diagram"]


@picture
def batching_diagram(figure: Figure) -> str:
    """Draw the same six requests, scheduled statically and continuously."""
    figure.set_figheight(3.3)
    lengths = [8, 2, 4, 3, 6, 2]
    titles = [
        _("Static: the next batch waits for the slowest request"),
        _("Continuous: a free place is filled at the next step"),
    ]
    for static, title, panel in zip((True, False), titles, figure.subplots(2), strict=True):
        axes = canvas(panel, 14, 3.9)
        axes.set_title(title)
        free_at = [0, 0, 0]
        for index, length in enumerate(lengths):
            if static and index % 3 == 0:
                free_at = [max(free_at)] * 3
            row = free_at.index(min(free_at))
            for step in range(free_at[row], free_at[row] + length):
                box(axes, (step, row), (0.94, 0.86), colour(index), "ABCDEF"[index], fill=0.45)
            free_at[row] += length
        arrow(axes, (0, 3.2), (max(free_at), 3.2))
        label(axes, (max(free_at), 3.7), _("{count} steps", count=max(free_at)), ha="right")
    return _("Static batching leaves gaps. Continuous batching fills them and ends sooner.")
