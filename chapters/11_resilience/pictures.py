"""A gateway's defences, its retries and its cache."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.metrics import legend_above
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

__all__ = ["attempts", "defences_diagram", "hit_rate"]


@picture
def defences_diagram(figure: Figure) -> str:
    """Draw a request's steps through the gateway, and how it can end at each."""
    figure.set_figheight(2.3)
    axes = canvas(figure.subplots(), 22, 5.8)
    steps = [
        (_("Queue limit"), _("full: 503"), RED),
        (_("Cache"), _("hit: 200"), GREEN),
        (_("Attempts"), _("answered: 200"), GREEN),
        (_("Fallback"), _("answered: 200"), GREEN),
    ]
    for column, (name, ending, shade) in enumerate(steps):
        left = 4.7 * column
        box(axes, (left, 1.3), (3.7, 1.7), BLUE, name)
        arrow(axes, (left + 3.7, 2.15), (left + 4.7, 2.15))
        arrow(axes, (left + 1.85, 3), (left + 1.85, 4.2))
        box(axes, (left, 4.2), (3.7, 1.3), shade, ending, fontsize=9)
    box(axes, (18.8, 1.3), (3.2, 1.7), RED, "429, 502,\n503, 504", fontsize=9)
    arrow(axes, (9.4, 0.9), (17.8, 0.9), style="<->")
    label(axes, (13.6, 0.4), "deadline_s", **CODE_FONT)
    return _("A request passes the queue limit, the cache, its attempts and a fallback, in turn.")


@picture
def attempts(figure: Figure, calls: Mapping[str, pd.DataFrame]) -> str:
    """Draw each retry's time and status. `calls` maps a scenario's name to a proxy's `calls()`."""
    figure.set_figheight(1.0 + 0.42 * len(calls))
    axes = figure.subplots()
    for row, seen in enumerate(calls.values()):
        axes.plot(seen["seconds"], [row] * len(seen), color=GREY, linewidth=1)
        for seconds, outcome in zip(seen["seconds"], seen["outcome"], strict=True):
            axes.plot(seconds, row, "o" if outcome == "200" else "X", markersize=9,
                      color=GREEN if outcome == "200" else RED)  # fmt: skip
            axes.annotate(outcome, (seconds, row), (7, 4), textcoords="offset points", size=9)
    axes.set_yticks(range(len(calls)), list(calls))
    axes.set(xlabel=_("Seconds since the first call"), ylim=(len(calls) - 0.5, -0.7), xmargin=0.06)
    axes.grid(False, axis="y")
    return _("For each fault, the time and the status of every call to the upstream.")


@picture
def hit_rate(figure: Figure, summaries: pd.DataFrame) -> str:
    """Draw latency against hit rate. `summaries` has a `summarize` row for each rate, 0 to 1."""
    axes = figure.subplots()
    lines = {
        "latency_p95": ("P95", GREY),
        "latency_mean": (_("Mean"), BLUE),
        "latency_p50": (_("Median"), ORANGE),
    }
    for name, (text, shade) in lines.items():
        axes.plot(100 * summaries.index, summaries[name], "o-", color=shade, label=text)
    axes.set(xlabel=_("Hit rate (%)"), ylabel=_("Latency (s)"), xlim=(-2, 100))
    axes.set_ylim(0, summaries["latency_p95"].max() * 1.1)
    legend_above(axes)
    return _("The mean, median and P95 latency against the cache's hit rate.")
