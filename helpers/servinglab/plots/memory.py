"""Weights and cache against a card's memory."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.machine.hardware import GIB
from servinglab.memory import report
from servinglab.memory.cards import USABLE_SHARE
from servinglab.memory.kv import users_that_fit
from servinglab.memory.plan import Plan
from servinglab.plots.style import BLUE, GREEN, INK, ORANGE, PALE, RED

# An allowance for what is neither weights nor cache. The real figure is in the server's log.
WORKING_GIB = 1.0
# One height for every answer, so that the page does not jump as the controls move.
PLAN_INCHES = 3.2


def draw_budget(
    figure: Figure, card_gib: float, weights: float, bytes_per_token: float, tokens: int
) -> str:
    figure.set_figheight(1.9)
    axes = figure.subplots()
    budget = (card_gib * USABLE_SHARE - WORKING_GIB) * GIB
    users = users_that_fit(budget, weights, bytes_per_token, tokens)
    each = bytes_per_token * tokens / GIB
    verdict = _("The weights do not fit.")
    if weights <= budget:
        verdict = _("Users that fit: {users}, at {size:.2f} GiB each", users=users, size=each)
    _card_bar(axes, card_gib, budget / GIB, weights / GIB, users, each)
    axes.set_title(verdict)
    figure.legend(loc="outside lower center", ncols=3)
    return verdict


def draw_plan(figure: Figure, plan: Plan) -> str:
    """One GPU's memory, with the plan's figures under it, or what would fit instead."""
    if not (plan.card and plan.weight_bytes):
        return draw_refusal(figure, report.verdict(plan))
    figure.set_figheight(PLAN_INCHES)
    rows = figure.add_gridspec(2, height_ratios=[3, 2])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    axes = top.subplots()
    budget = (plan.card.usable_bytes - plan.card.working_bytes) / GIB
    each = plan.pool.request_blocks(plan.max_model_len) * plan.pool.block_bytes / GIB
    _card_bar(axes, plan.card.memory_gib, budget, plan.weight_bytes / GIB, plan.users or 0, each)
    axes.set_title(report.verdict(plan), fontweight="bold")
    top.legend(loc="outside lower center", ncols=3)
    lines = report.advice(plan) or list(report.figures(plan))
    bottom.text(0.01, 0.97, "\n".join(lines), va="top", fontsize=9.5, linespacing=1.4)
    return "\n".join([report.verdict(plan), *lines])


def draw_refusal(figure: Figure, reason: str) -> str:
    figure.set_figheight(PLAN_INCHES)
    figure.text(0.02, 0.9, reason.replace("`", ""), va="top", color=RED, wrap=True)
    return reason


def _card_bar(
    axes: Axes, card: float, budget: float, weights: float, users: int, each: float
) -> None:
    """All in GiB. `budget` is what weights and cache may share."""
    axes.barh(0, weights, color=BLUE if weights <= budget else RED, label=_("Weights"))
    axes.barh(0, users * each, left=weights, color=GREEN, label=_("KV cache"))
    if users <= 60:
        axes.vlines([weights + each * user for user in range(users)], -0.4, 0.4, PALE, lw=1)
    axes.barh(0, card - budget, left=budget, color=ORANGE, label=_("Working memory and margin"))
    if weights > card:  # Where the card ends.
        axes.axvline(card, color=INK, linestyle="--")
    axes.set(xlabel="GiB", yticks=[], xlim=(0, max(card, weights)))
