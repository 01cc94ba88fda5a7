"""The autoscaler's rule, and what it did under load."""

import json

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.labels import label_for
from servinglab.plots.metrics import draw_counts, legend_above
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, picture
from servinglab.sampling import Recording

__all__ = ["autoscaling_diagram", "scaling"]

BIN_SECONDS = 1.0


@picture
def autoscaling_diagram(figure: Figure) -> str:
    """Draw the autoscaler's steps, from counting requests to starting replicas."""
    figure.set_figheight(2.1)
    axes = canvas(figure.subplots(), 22, 5.2)
    steps = [
        (_("Count ongoing\nrequests"), "look_back_period_s", ORANGE),
        (_("Divide by\nthe target"), "target_ongoing_requests", GREY),
        (_("Wait, in case\nit passes"), "upscale_delay_s", GREY),
        (_("Start replicas,\nload the model"), "max_replicas", BLUE),
    ]
    for column, (text, setting, shade) in enumerate(steps):
        left = 0.4 + 5.6 * column
        box(axes, (left, 1.5), (4.4, 2.4), shade, text)
        label(axes, (left + 2.2, 4.6), setting, **CODE_FONT)
        if column:
            arrow(axes, (left - 1.2, 2.7), (left, 2.7))
    axes.plot([19.4, 19.4, 2.6], [1.5, 0.4, 0.4], color=GREY, linewidth=1.4)
    arrow(axes, (2.6, 0.35), (2.6, 1.5))
    return _("The autoscaler's loop: count, divide, wait, and start replicas.")


@picture
def scaling(figure: Figure, results: pd.DataFrame, recording: Recording) -> str:
    """Draw load, queue and throughput from `run_load`'s `results`, and a `recording`'s replicas.

    Each reply's JSON must give the `seconds` that it took to compute.
    """
    figure.set_figheight(5.0)
    load, replicas, answers = figure.subplots(3, sharex=True)
    edges = np.arange(0, recording.frame.index[-1] + BIN_SECONDS, BIN_SECONDS)
    good = results[results["ok"]]
    computing = good["text"].map(lambda text: json.loads(text)["seconds"])
    ongoing = _mean_open(results["start"], results["end"], edges)
    queued = ongoing - _mean_open(good["end"] - computing, good["end"], edges)
    load.stairs(ongoing, edges, color=GREY, linewidth=2, label=_("Ongoing requests"))
    load.stairs(queued, edges, color=ORANGE, fill=True, alpha=0.5, label=_("Waiting"))
    legend_above(load)
    draw_counts(replicas, recording, "replicas_wanted", "replicas_running")
    ended = np.histogram(good["end"], edges)[0] / BIN_SECONDS
    answers.stairs(ended, edges, color=GREEN, linewidth=2, label=label_for("requests_per_s"))
    answers.set(xlabel=_("Seconds"), xlim=(0, edges[-1]))
    legend_above(answers)
    return _("Over time: ongoing and waiting requests, replicas, and answers per second.")


def _mean_open(starts: pd.Series, ends: pd.Series, edges: np.ndarray) -> np.ndarray:
    """How many of the intervals are open, on average, between each edge and the next."""
    open_before = [(ends.clip(upper=edge) - starts.clip(upper=edge)).sum() for edge in edges]
    return np.diff(open_before) / BIN_SECONDS
