"""How a request is served, and when its tokens arrive."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, picture

__all__ = ["serving_diagram", "token_arrivals"]


@picture
def serving_diagram(figure: Figure) -> str:
    """Draw the two ways to run vLLM."""
    axes = canvas(figure.subplots(), 20, 7.4)
    label(axes, (0, 0.3), _("Offline: one program, one list of prompts"), ha="left")
    box(axes, (0, 0.8), (20, 2.2), GREY, fill=0.06)
    box(axes, (0.4, 1.2), (4.4, 1.4), ORANGE, _("Your script"))
    box(axes, (14, 1.2), (5.6, 1.4), BLUE, _("Engine\nweights + KV cache"))
    arrow(axes, (4.8, 2.1), (14, 2.1), style="<->")
    label(axes, (9.4, 1.6), "LLM(...).generate(prompts)", family="monospace")
    label(axes, (0, 3.9), _("Served: many clients share one engine"), ha="left")
    box(axes, (7.6, 4.4), (12.4, 3), GREY, fill=0.06)
    label(axes, (7.9, 4.8), "vllm serve", ha="left", family="monospace")
    for row in range(3):
        box(axes, (0.4, 4.5 + row), (4.4, 0.8), ORANGE, _("Client {number}", number=row + 1))
        arrow(axes, (4.8, 4.9 + row), (8, 5.7 + 0.35 * row), style="<->")
    label(axes, (6.3, 4.7), "HTTP")
    box(axes, (8, 5.35), (4.4, 1.4), GREEN, _("API server"))
    box(axes, (14, 5.35), (5.6, 1.4), BLUE, _("Engine\nweights + KV cache"))
    arrow(axes, (12.4, 6.05), (14, 6.05), style="<->")
    return _("A script calls the engine directly. Clients reach it through an API server.")


@picture
def token_arrivals(figure: Figure, arrivals: Sequence[tuple[float, str]]) -> str:
    """Draw when each token of a stream came. `arrivals` holds pairs of seconds and text."""
    if not arrivals:
        raise BadInputError(_("There is nothing to draw."))
    axes = figure.subplots()
    times = [seconds * 1000 for seconds, _text in arrivals]
    counts = range(1, len(times) + 1)
    axes.axvspan(0, times[0], color=ORANGE, alpha=0.3, linewidth=0, label=_("Prefill (TTFT)"))
    axes.axvspan(times[0], times[-1], color=BLUE, alpha=0.1, linewidth=0, label=_("Decode"))
    axes.plot(times, counts, "o", color=BLUE, markersize=4)
    for at, count, (_seconds, text) in zip(times, counts, arrivals[:30], strict=False):
        if text.isascii():  # The model may write in a script that our fonts lack.
            word = " ".join(text.split())
            axes.annotate(
                word, (at, count), (-4, 2), textcoords="offset points", ha="right", size=8
            )
    axes.set(xlabel=_("Milliseconds since the request"), ylabel=_("Tokens received"))
    axes.set(xlim=(0, None), ylim=(0, len(times) + 2))
    axes.locator_params(axis="y", integer=True)
    axes.legend(loc="lower right")
    return _("Tokens against time: a wait for the first one, then a steady climb.")
