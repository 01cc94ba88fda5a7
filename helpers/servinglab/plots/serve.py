"""What a service did under load, while it scaled, failed or retried."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.labels import label_for, require_known
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, colour, picture
from servinglab.sampling import Recording

BIN_SECONDS = 1.0


@picture
def under_load(
    figure: Figure, results: pd.DataFrame, recording: Recording | None = None, *counts: str
) -> str:
    """A dot for each request, coloured by its `name`. Below, `counts` from the same time."""
    figure.set_figheight(3.8 if recording else 2.4)
    column = figure.subplots(2 if recording else 1, sharex=True, squeeze=False)[:, 0]
    top, failed = column[0], results[~results["ok"]]
    for index, (name, good) in enumerate(results[results["ok"]].groupby("name")):
        style = {"color": colour(index), "markersize": 4, "label": name or _("Succeeded")}
        top.plot(good["end"], good["latency"], ".", **style)
    if len(failed):
        top.plot(failed["end"], failed["latency"], "x", color=RED, label=_("Failed"))
    top.set(ylabel=_("Latency (s)"), ylim=(0, results["latency"].max() * 1.2))
    _legend(top)
    if recording:
        _counts(column[1], recording, *counts)
    column[-1].set(xlabel=_("Seconds"), xlim=(0, None))
    return _("Each request's latency at the time that it ended. Failures are crosses.")


@picture
def scaling(figure: Figure, results: pd.DataFrame, recording: Recording) -> str:
    """Load, queue, replicas and throughput. Each reply gives the `seconds` of its computing."""
    figure.set_figheight(5.0)
    load, replicas, answers = figure.subplots(3, sharex=True)
    edges = np.arange(0, recording.frame.index[-1] + BIN_SECONDS, BIN_SECONDS)
    good = results[results["ok"]]
    computing = good["text"].map(lambda text: json.loads(text)["seconds"])
    ongoing = _mean_open(results["start"], results["end"], edges)
    queued = ongoing - _mean_open(good["end"] - computing, good["end"], edges)
    load.stairs(ongoing, edges, color=GREY, linewidth=2, label=_("Ongoing requests"))
    load.stairs(queued, edges, color=ORANGE, fill=True, alpha=0.5, label=_("Waiting"))
    _legend(load)
    _counts(replicas, recording, "replicas_wanted", "replicas_running")
    ended = np.histogram(good["end"], edges)[0] / BIN_SECONDS
    answers.stairs(ended, edges, color=GREEN, linewidth=2, label=label_for("requests_per_s"))
    answers.set(xlabel=_("Seconds"), xlim=(0, edges[-1]))
    _legend(answers)
    return _("Over time: ongoing and waiting requests, replicas, and answers per second.")


@picture
def attempts(figure: Figure, calls: Mapping[str, pd.DataFrame]) -> str:
    """A row for each scenario, with a mark for each call that the fault proxy saw."""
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
    """Latency, from one `summarize` row for each hit rate from 0 to 1."""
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
    _legend(axes)
    return _("The mean, median and P95 latency against the cache's hit rate.")


def _counts(axes: Axes, recording: Recording, *names: str) -> None:
    frame = recording.frame
    require_known(names, frame.columns)
    for name in names:
        line, shade = ("-", BLUE) if name == "replicas_running" else ("--", GREY)
        axes.step(frame.index, frame[name], line, where="post", color=shade, label=label_for(name))
    axes.set_ylim(-0.2, frame[list(names)].max().max() + 0.5)
    axes.locator_params(axis="y", integer=True, nbins=6)
    _legend(axes)


def _mean_open(starts: pd.Series, ends: pd.Series, edges: np.ndarray) -> np.ndarray:
    """How many of the intervals are open, on average, between each edge and the next."""
    open_before = [(ends.clip(upper=edge) - starts.clip(upper=edge)).sum() for edge in edges]
    return np.diff(open_before) / BIN_SECONDS


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
