"""Prometheus queries, redrawn while other work runs."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from servinglab.display import Output, Progress, show
from servinglab.errors import ServinglabError
from servinglab.i18n import _
from servinglab.load.workload import require_count
from servinglab.plots.labels import label_for
from servinglab.plots.style import GREY, as_output, colour
from servinglab.servers.prometheus import Prometheus

__all__ = ["live_panel"]

MOST_PANELS = 12
MOST_POINTS = 600
REFRESH_SECONDS = 2


@contextmanager
def live_panel(prometheus: Prometheus, queries: Mapping[str, str]) -> Iterator[None]:
    """Chart `queries`, a dict of titles and PromQL, from `prometheus` during a `with` block."""
    require_count("len(queries)", len(queries), MOST_PANELS)
    for promql in queries.values():
        prometheus.query(promql)  # A mistake is reported now, and not after the work.
    began, finished = time.time(), threading.Event()

    def frame(end: float) -> Output:
        step = max(1, (end - began) // MOST_POINTS)
        read = partial(prometheus.query_range, start=began, end=end, step=step)
        tables = {name: read(promql) for name, promql in queries.items()}
        return as_output(partial(draw_queries, tables=tables))

    with Progress() as live:
        live.show(frame(began))

        def refresh() -> None:
            while not finished.wait(REFRESH_SECONDS):
                with suppress(ServinglabError):  # The last frame reports it, if it lasts.
                    live.show(frame(time.time()))

        thread = threading.Thread(target=refresh, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
    show(partial(frame, time.time()))


def draw_queries(figure: Figure, tables: Mapping[str, pd.DataFrame]) -> str:
    columns = min(3, len(tables))
    rows = math.ceil(len(tables) / columns)
    figure.set_figheight(0.7 + 1.6 * rows)
    for index, (name, table) in enumerate(tables.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for series in table:
            axes.plot(table[series], color=colour(index), marker=".", markersize=3)
        if not table.notna().any(axis=None):
            axes.text(0.5, 0.5, _("No data"), ha="center", color=GREY, transform=axes.transAxes)
        axes.set(title=label_for(name), xlim=(0, max(10, table.index[-1])))
        axes.set_ylim(bottom=min([0, *table.min().dropna()]))
        axes.locator_params(nbins=4)
    figure.supxlabel(_("Seconds"), size=10)
    return _("Over time: {names}", names=", ".join(map(label_for, tables)))
