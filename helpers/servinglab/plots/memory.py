"""Weights and cache against a card's memory."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.machine.hardware import GIB
from servinglab.memory.kv import WEIGHT_BYTES, users_that_fit
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, PALE, RED, picture

# An allowance for what is neither weights nor cache. The real figure is in the server's log.
USABLE_SHARE = 0.92
WORKING_GIB = 1.0


@picture
def weight_sizes(
    figure: Figure, parameters: Mapping[str, float], cards_gib: Sequence[int] = (8, 24, 80)
) -> str:
    """Each model's weights at four precisions, with lines for common card sizes."""
    figure.set_figheight(3.4)
    axes = figure.subplots()
    counts = dict(parameters)
    for index, (precision, size) in enumerate(WEIGHT_BYTES.items()):
        places = [model + (index - 1.5) * 0.2 for model in range(len(counts))]
        sizes = [count * size / GIB for count in counts.values()]
        bars = axes.bar(places, sizes, 0.19, label=precision)
        axes.bar_label(bars, fmt=lambda gib: f"{gib:.{int(gib < 10)}f}", fontsize=8.5)
    for gib in cards_gib:
        axes.axhline(gib, color=GREY, linestyle=":", linewidth=1, zorder=0)
        card = " " + _("{size} GiB card", size=gib)
        axes.text(1, gib, card, transform=axes.get_yaxis_transform(), va="center")
    axes.set(yscale="log", ylabel=_("Weights (GiB, log scale)"), ymargin=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_xticks(range(len(counts)), list(counts))
    axes.grid(False)
    figure.legend(loc="outside upper center", ncols=4)
    return _("Bars of weight size for each model and precision, against the sizes of cards.")


def draw_budget(
    figure: Figure, card_gib: float, weights: float, bytes_per_token: float, tokens: int
) -> str:
    figure.set_figheight(1.9)
    axes = figure.subplots()
    budget = (card_gib * USABLE_SHARE - WORKING_GIB) * GIB
    users = users_that_fit(budget, weights, bytes_per_token, tokens)
    each = bytes_per_token * tokens / GIB
    fits = weights <= budget
    axes.barh(0, weights / GIB, color=BLUE if fits else RED, label=_("Weights"))
    axes.barh(0, users * each, left=weights / GIB, color=GREEN, label=_("KV cache"))
    if users <= 60:
        axes.vlines([weights / GIB + each * user for user in range(users)], -0.4, 0.4, PALE, lw=1)
    reserve = card_gib - budget / GIB
    axes.barh(0, reserve, left=budget / GIB, color=ORANGE, label=_("Working memory and margin"))
    verdict = _("The weights do not fit.")
    if fits:
        verdict = _("Users that fit: {users}, at {size:.2f} GiB each", users=users, size=each)
    axes.set(title=verdict, xlabel="GiB", yticks=[], xlim=(0, max(card_gib, weights / GIB)))
    figure.legend(loc="outside lower center", ncols=3)
    return verdict
