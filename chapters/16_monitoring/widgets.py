"""Prometheus queries, redrawn while other work runs."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from servinglab.display import Output, Progress, show
from servinglab.errors import ServinglabError
from servinglab.load.workload import require_count
from servinglab.plots.application import draw_queries
from servinglab.plots.style import as_output
from servinglab.servers.prometheus import Prometheus

MOST_PANELS = 12
MOST_POINTS = 600
REFRESH_SECONDS = 2


@contextmanager
def live_panel(prometheus: Prometheus, queries: Mapping[str, str]) -> Iterator[None]:
    """Chart each named query during a `with` block. The last frame stays."""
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
