"""The ways in which vLLM runs out of memory, and where a log holds its cause."""

import re

from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

__all__ = ["log_outline", "out_of_memory_diagram"]

MOST_LOG_LINES = 2000
_ERROR = re.compile(r"(?<!raise )\b\w+(?:Error|Exception)(?=: )")
_CARD = 11  # the width of the card in the diagram


@picture
def out_of_memory_diagram(figure: Figure) -> str:
    """Draw one card four times: healthy, and three ways to run out of memory."""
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
def log_outline(figure: Figure, log: str) -> str:
    """Draw a bar as long as each line of the text `log`, and name the exceptions in it."""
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
