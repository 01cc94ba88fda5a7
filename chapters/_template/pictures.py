"""The pictures of lesson NN. Each draws on `figure`, and returns its alt text."""

from collections.abc import Sequence
from statistics import fmean

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, ORANGE, picture

# A lesson calls these as `plots.NAME()`, so no other chapter may list the same name.
__all__ = [
    "my_topic_chart",
    "my_topic_overview",
]


@picture
def my_topic_overview(figure: Figure) -> str:
    """Requests arrive at a server, stay in it for a while, and leave."""
    figure.set_figheight(1.8)
    axes = canvas(figure.subplots(), 20, 4)
    box(axes, (0, 1), (4, 2), ORANGE, _("Arriving"))
    arrow(axes, (4, 2), (6, 2))
    box(axes, (6, 0), (8, 4), BLUE, fill=0.06)
    label(axes, (10, 0.8), _("In flight"))
    for place in range(3):
        box(axes, (7.2 + 2 * place, 1.7), (1.6, 1.6), BLUE)
    arrow(axes, (14, 2), (16, 2))
    box(axes, (16, 1), (4, 2), GREEN, _("Leaving"))
    return _("Requests arrive at a server, stay in it for a while, and leave.")


@picture
def my_topic_chart(
    figure: Figure,
    counts: Sequence[int],
) -> str:
    """A bar for the requests in flight in each second, and a line at their mean."""
    axes = figure.subplots()
    axes.bar(range(len(counts)), counts)
    axes.axhline(fmean(counts), color=ORANGE, linestyle="--")
    axes.set(xlabel=_("Second"), ylabel=_("In flight"), xticks=range(len(counts)))
    axes.locator_params(axis="y", integer=True)
    return _("Bars of the requests in flight in each second. The most is {most}.", most=max(counts))
