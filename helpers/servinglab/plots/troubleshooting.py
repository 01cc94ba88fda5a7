"""Pictures for the troubleshooting chapters."""

import re
from collections.abc import Sequence

from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

MOST_LOG_LINES = 2000
_ERROR = re.compile(r"(?<!raise )\b\w+(?:Error|Exception)(?=: )")
_CODE = {"family": "monospace", "fontsize": 8.5}
_CARD = 11  # the width of the card in the diagram


@picture
def out_of_memory_diagram(figure: Figure) -> str:
    """One card four times: healthy, and three ways to run out of memory."""
    figure.set_figheight(3.5)
    axes = canvas(figure.subplots(), 22, 8.6)
    others, weights, cache = _("Others"), _("Weights"), _("KV cache")
    # What is on the card, from left to right, and where vLLM's budget ends.
    rows: list[tuple[str, str, list[tuple[str, float]], float]] = [
        (_("Healthy"), "", [(others, 2), (weights, 4), (cache, 4.2)], 10.2),
        (_("Budget too large"), _("Lower it"), [(others, 2), (weights, 4), (cache, 6.4)], 12.4),
        (_("Budget too small"), _("Raise it"), [(others, 2), (weights, 4)], 5.2),
        (_("Weights too large"), _("Shrink the model"), [(others, 2), (weights, 10.4)], 10.2),
    ]
    colours = {others: GREY, weights: BLUE, cache: GREEN}
    left = 4.8
    for row, (name, remedy, parts, budget) in enumerate(rows):
        top = 1 + 1.95 * row
        label(axes, (left - 0.3, top + 0.6), name, ha="right")
        box(axes, (left, top), (_CARD, 1.2), GREY, fill=0)
        start = left
        for part, width in parts:
            box(axes, (start, top), (width, 1.2), colours[part], part, fontsize=9)
            start += width
        ends = (left + 2, top + 1.45), (left + budget, top + 1.45)
        arrow(axes, *ends, style="<->", colour=ORANGE)
        label(axes, (left + 12.8, top + 0.6), remedy, ha="left", weight="bold")
    axes.plot([left + _CARD] * 2, [0.7, 8.5], color=RED, linestyle="--", linewidth=1.2)
    label(axes, (left + _CARD, 0.3), _("End of the memory"), color=RED, fontsize=9)
    arrow(axes, (left, 0.3), (left + 1.2, 0.3), style="<->", colour=ORANGE)
    label(axes, (left + 1.4, 0.3), _("vLLM's budget"), ha="left", fontsize=9)
    return _(
        "A budget that passes the end of the memory must be lowered, and one that ends inside the "
        "weights must be raised. Weights larger than the memory need a smaller model."
    )


@picture
def replica_life_diagram(figure: Figure) -> str:
    """The stages on the way to a running replica, and how each one fails."""
    _stages(
        figure,
        [
            (_("A node joins"), "Failed to\nconnect to GCS"),
            (_("The class\nis pickled"), "Could not\nserialize"),
            (_("A node\nis chosen"), "... to be\nscheduled"),
            (_("The constructor\nruns"), "failed to start\n3 times"),
            (_("It serves"), "running low\non memory"),
        ],
    )
    return _("Five stages lead to a running replica. Each fails with words of its own.")


@picture
def request_path_diagram(figure: Figure) -> str:
    """The gates between a browser and a model's file, and how each one refuses."""
    _stages(
        figure,
        [
            (_("The browser\nallows it"), "blocked by\nCORS policy"),
            (_("FastAPI reads\nthe body"), "422"),
            (_("The client\nconnects"), "UNAVAILABLE"),
            (_("The tensors\nfit"), "unexpected\nshape"),
            (_("The model\nis loaded"), "failed to load"),
        ],
    )
    return _("A request passes five gates on its way to a model. Each refuses in its own words.")


def _stages(figure: Figure, stages: Sequence[tuple[str, str]]) -> None:
    figure.set_figheight(2.1)
    axes = canvas(figure.subplots(), 4.5 * len(stages) - 0.7, 5)
    for index, (name, message) in enumerate(stages):
        left = 4.5 * index
        if index:
            arrow(axes, (left - 0.7, 1), (left, 1))
        box(axes, (left, 0), (3.8, 2), BLUE, name, fontsize=9.5)
        arrow(axes, (left + 1.9, 2), (left + 1.9, 3.1), colour=RED)
        box(axes, (left, 3.1), (3.8, 1.8), RED, message, fill=0.12, **_CODE)


@picture
def log_outline(figure: Figure, log: str) -> str:
    """A log seen from afar: a bar as long as each line, with the exceptions named."""
    lines = log.splitlines()[-MOST_LOG_LINES:]
    if not lines:
        raise BadInputError(_("There is nothing to draw."))
    errors = {n: _ERROR.search(line) for n, line in enumerate(lines, 1) if "WARN" not in line}
    found = {number: error[0] for number, error in errors.items() if error}
    numbers = range(1, len(lines) + 1)
    axes = figure.subplots()
    colours = [RED if number in found else "#bbbbbb" for number in numbers]
    axes.barh(numbers, [min(len(line), 200) for line in lines], height=1, color=colours)
    for number, name in list(found.items())[-8:]:
        axes.text(203, number, f"{number}: {name}", va="center", color=RED, size=9)
    axes.set(xlim=(0, 260), ylim=(len(lines) + 5, 0), xticks=[], ylabel=_("Line"))
    axes.spines["bottom"].set_visible(False)
    axes.grid(False)
    where = ", ".join(map(str, found)) or _("none")
    return _("A log of {count} lines, with exceptions on: {where}", count=len(lines), where=where)


@picture
def memory_against_threshold(figure: Figure, used: Sequence[float], threshold: float) -> str:
    """The machine's memory in use after each request, and where the monitor steps in. In GiB."""
    figure.set_figheight(2.3)
    axes = figure.subplots()
    axes.plot(range(len(used)), used, marker=".")
    axes.axhline(threshold, color=RED, linestyle="--", linewidth=1.2)
    axes.text(0, threshold + 0.04, _("The monitor's threshold"), color=RED, va="bottom", size=9)
    axes.set(xlabel=_("Requests"), ylabel="GiB", ylim=(min(used) - 0.2, threshold + 0.35))
    axes.set_title(_("Memory in use on the machine"))
    return _(
        "Memory starts at {first:.1f} GiB and peaks at {peak:.1f}. The threshold is {limit:.1f}.",
        first=used[0],
        peak=max(used),  # The last sample may follow the kill.
        limit=threshold,
    )
