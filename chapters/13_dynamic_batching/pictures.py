"""The batches that Triton formed, and what each batching config achieved."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.labels import label_for
from servinglab.plots.style import BLUE, GREEN, ORANGE, RED, picture

SETTINGS = ["max_batch_size", "delay_ms", "instances"]
MOST_EXECUTIONS = 100


@picture
def executions(figure: Figure, runs: Mapping[str, Mapping[int, int]]) -> str:
    """A box for each execution, as wide as its batch, from the counters of `count_batches`."""
    if not 0 < max((sum(run.values()) for run in runs.values()), default=0) <= MOST_EXECUTIONS:
        raise BadInputError(_("Draw runs of 1 to {most} executions.", most=MOST_EXECUTIONS))
    figure.set_figheight(1.0 + 0.45 * len(runs))
    axes = figure.subplots()
    for row, formed in enumerate(runs.values()):
        left = 0
        for size in sorted(formed, reverse=True):
            for _execution in range(formed[size]):
                bar = axes.barh(row, size - 0.08, left=left, color=BLUE, alpha=0.4)
                axes.bar_label(bar, [str(size)], label_type="center")
                left += size
    axes.set_yticks(range(len(runs)), list(runs))
    axes.set(title=_("Each box is one execution, the largest first"), xlabel=_("Requests"))
    axes.invert_yaxis()
    axes.grid(False)
    counts = ", ".join(f"{name}: {sum(formed.values())}" for name, formed in runs.items())
    return _("The number of executions in each run: {counts}", counts=counts)


def draw_configs(
    figure: Figure,
    sweep: pd.DataFrame,
    baseline: pd.DataFrame,
    chosen: tuple[float, ...],
    budget_ms: float,
) -> str:
    """Every config's curve of latency against throughput, with one picked out."""
    figure.set_figheight(3.9)
    axes = figure.subplots()
    axes.axhspan(0, budget_ms, color=GREEN, alpha=0.1, linewidth=0, label=_("Within the budget"))
    curves = dict(iter(sweep.sort_values("users").groupby(SETTINGS)))
    for curve in curves.values():
        axes.plot(curve["requests_per_s"], curve["p95_ms"], color="#cccccc", linewidth=1)
    named = [(baseline.sort_values("users"), ORANGE, _("Unbatched"))]
    if chosen in curves:
        named.append((curves[chosen], BLUE, _("This config")))
    for curve, shade, text in named:
        points = curve["requests_per_s"], curve["p95_ms"]
        axes.plot(*points, "o-", color=shade, label=text)
        for users, x, y in zip(curve["users"], *points, strict=True):
            axes.annotate(f"{users:g}", (x, y), (6, -11), textcoords="offset points", color=shade)
    axes.axhline(budget_ms, color=RED, linewidth=1, linestyle="--")
    latencies = pd.concat([sweep["p95_ms"], baseline["p95_ms"]])
    axes.set(yscale="log", xlim=(0, None), ylim=(latencies.min() / 1.6, latencies.max() * 1.4))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _place: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=label_for("requests_per_s"), ylabel=label_for("p95_ms"))
    axes.set_title(_("Each point is labelled with its number of users"))
    figure.legend(loc="outside lower center", ncols=3)
    return _(
        "Latency against throughput for every config. Picked out: batches of up to {size:g}, a "
        "delay of {delay:g} ms, and an instance count of {instances:g}.",
        size=chosen[0],
        delay=chosen[1],
        instances=chosen[2],
    )
