"""A Ray cluster, and its requests while a node dies."""

import pandas as pd
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.metrics import draw_counts, legend_above
from servinglab.plots.shapes import arrow, box, canvas, frame
from servinglab.plots.style import BLUE, GREEN, GREY, RED, colour, picture
from servinglab.sampling import Recording

__all__ = ["cluster_diagram", "under_load"]


@picture
def cluster_diagram(figure: Figure) -> str:
    """Draw a head, a dead worker, and a live one that takes over a replica."""
    axes = canvas(figure.subplots(), 22, 8)
    frame(axes, (0, 0.9), (5, 7), _("Head"))
    for row, (name, shade) in enumerate(
        [(_("Proxy"), GREEN), (_("Controller"), GREY), ("GCS", GREY)]
    ):
        box(axes, (0.5, 1.4 + 2.15 * row), (4, 1.7), shade, name)
    frame(axes, (8.5, 0.9), (13.3, 2.6), _("A worker that lives"))
    frame(axes, (8.5, 5.3), (13.3, 2.6), _("A worker that dies"), RED)
    for column in range(2):
        box(axes, (9 + 4.2 * column, 1.4), (3.8, 1.6), BLUE, _("Replica"))
        box(axes, (9 + 4.2 * column, 5.8), (3.8, 1.6), RED, _("Replica"), fill=0.1)
    box(axes, (17.4, 1.4), (3.8, 1.6), GREY, _("Spare room"), fill=0)
    arrow(axes, (4.5, 2.2), (8.5, 2.2))
    arrow(axes, (4.5, 2.6), (8.5, 6.6), colour=RED)
    arrow(axes, (17, 6.4), (19.6, 3))
    return _("A head and two workers. When one dies, its replicas need spare room on the other.")


@picture
def under_load(
    figure: Figure, results: pd.DataFrame, recording: Recording | None = None, *counts: str
) -> str:
    """Draw each request's latency in the `results` of `run_load`, coloured by its `name`.

    Below it go the columns `counts`, such as "nodes_alive", of a `recording` from the same time.
    """
    figure.set_figheight(3.8 if recording else 2.4)
    column = figure.subplots(2 if recording else 1, sharex=True, squeeze=False)[:, 0]
    top, failed = column[0], results[~results["ok"]]
    for index, (name, good) in enumerate(results[results["ok"]].groupby("name")):
        style = {"color": colour(index), "markersize": 4, "label": name or _("Succeeded")}
        top.plot(good["end"], good["latency"], ".", **style)
    if len(failed):
        top.plot(failed["end"], failed["latency"], "x", color=RED, label=_("Failed"))
    top.set(ylabel=_("Latency (s)"), ylim=(0, results["latency"].max() * 1.2))
    legend_above(top)
    if recording:
        draw_counts(column[1], recording, *counts)
    column[-1].set(xlabel=_("Seconds"), xlim=(0, None))
    return _("Each request's latency at the time that it ended. Failures are crosses.")
