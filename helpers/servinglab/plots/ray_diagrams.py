"""The drawings that open the Ray chapters. They explain; they hold no measurements."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import Point, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, picture

_CODE: dict[str, Any] = {"family": "monospace", "fontsize": 9}


def _frame(axes: Axes, corner: Point, size: Point, title: str, colour: str = GREY) -> None:
    box(axes, corner, size, colour, fill=0.06)
    label(axes, (corner[0] + size[0] / 2, corner[1] - 0.45), title)


def _requests(axes: Axes, corner: Point, count: int, colour: str, columns: int) -> None:
    for index in range(count):
        at = (corner[0] + 0.7 * (index % columns), corner[1] + 0.7 * (index // columns))
        box(axes, at, (0.5, 0.5), colour, fill=0.8)


@picture
def serve_diagram(figure: Figure) -> str:
    """A proxy, a controller and three replicas."""
    axes = canvas(figure.subplots(), 22, 8)
    _frame(axes, (5, 0.9), (16.8, 7), _("Ray cluster"))
    box(axes, (0, 1.5), (3.4, 1.7), ORANGE, "curl", **_CODE)
    arrow(axes, (3.4, 2.35), (5.6, 2.35))
    label(axes, (4.2, 1.9), "HTTP", fontsize=9)
    box(axes, (5.6, 1.5), (3.4, 1.7), GREEN, _("Proxy"))
    box(axes, (5.6, 5.6), (3.4, 1.7), ORANGE, _("Handle"))
    _frame(axes, (11.6, 2), (4.6, 5.5), _("Deployment"), BLUE)
    for row in range(3):
        top = 2.3 + 1.7 * row
        box(axes, (12, top), (3.8, 1.4), BLUE, _("Replica"))
        for start in (2.35, 6.45):
            arrow(axes, (9, start), (12, top + 0.7))
    box(axes, (17.9, 3.85), (3.5, 1.7), GREY, _("Controller"))
    arrow(axes, (17.9, 4.7), (16.2, 4.7))
    return _("A proxy and a handle pass calls to three replicas, which a controller keeps alive.")


@picture
def two_queues_diagram(figure: Figure) -> str:
    """Serve's queue in front of a replica, and vLLM's batch inside it."""
    figure.set_figheight(2.5)
    axes = canvas(figure.subplots(), 22, 6.4)
    box(axes, (0, 2.3), (2.8, 1.7), ORANGE, _("Users"))
    arrow(axes, (2.8, 3.15), (4, 3.15))
    _frame(axes, (4, 0.9), (4.6, 4.4), _("Serve's queue"), GREEN)
    _requests(axes, (4.65, 1.8), 15, ORANGE, 5)
    arrow(axes, (8.6, 3.15), (14, 3.15))
    label(axes, (11.3, 2.6), "max_ongoing_requests", **_CODE)
    _frame(axes, (14, 0.9), (7.8, 4.4), _("A replica, with vLLM's batch"), BLUE)
    for place in range(40):
        box(axes, (14.5 + 0.7 * (place % 10), 1.8 + 0.7 * (place // 10)), (0.5, 0.5), GREY, fill=0)
    _requests(axes, (14.5, 1.8), 5, BLUE, 10)
    label(axes, (6.3, 5.9), "max_queued_requests", **_CODE)
    label(axes, (17.9, 5.9), "max_num_seqs", **_CODE)
    return _("Fifteen requests wait in Serve, while vLLM runs five and has many empty places.")


@picture
def cluster_diagram(figure: Figure) -> str:
    """A head, a dead worker, and a live one that takes over a replica."""
    axes = canvas(figure.subplots(), 22, 8)
    _frame(axes, (0, 0.9), (5, 7), _("Head"))
    for row, (name, shade) in enumerate(
        [(_("Proxy"), GREEN), (_("Controller"), GREY), ("GCS", GREY)]
    ):
        box(axes, (0.5, 1.4 + 2.15 * row), (4, 1.7), shade, name)
    _frame(axes, (8.5, 0.9), (13.3, 2.6), _("A worker that lives"))
    _frame(axes, (8.5, 5.3), (13.3, 2.6), _("A worker that dies"), RED)
    for column in range(2):
        box(axes, (9 + 4.2 * column, 1.4), (3.8, 1.6), BLUE, _("Replica"))
        box(axes, (9 + 4.2 * column, 5.8), (3.8, 1.6), RED, _("Replica"), fill=0.1)
    box(axes, (17.4, 1.4), (3.8, 1.6), GREY, _("Spare room"), fill=0)
    arrow(axes, (4.5, 2.2), (8.5, 2.2))
    arrow(axes, (4.5, 2.6), (8.5, 6.6), colour=RED)
    arrow(axes, (17, 6.4), (19.6, 3))
    return _("A head and two workers. When one dies, its replicas need spare room on the other.")


@picture
def autoscaling_diagram(figure: Figure) -> str:
    """From a count of requests to a replica that serves, and what each step waits for."""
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
        label(axes, (left + 2.2, 4.6), setting, **_CODE)
        if column:
            arrow(axes, (left - 1.2, 2.7), (left, 2.7))
    axes.plot([19.4, 19.4, 2.6], [1.5, 0.4, 0.4], color=GREY, linewidth=1.4)
    arrow(axes, (2.6, 0.35), (2.6, 1.5))
    return _("The autoscaler's loop: count, divide, wait, and start replicas.")


@picture
def gateway_diagram(figure: Figure) -> str:
    """Callers name a tier, and the gateway calls a model."""
    figure.set_figheight(2.7)
    axes = canvas(figure.subplots(), 22, 7)
    box(axes, (0, 3), (3, 1.7), ORANGE, _("Users"))
    arrow(axes, (3, 3.85), (6, 3.85))
    label(axes, (4.5, 3.3), _("tier"))
    _frame(axes, (6, 0.9), (5.4, 5.9), _("Gateway"), GREEN)
    _frame(axes, (16.4, 0.9), (5.4, 5.9), _("Upstream"), BLUE)
    tiers = {"fast": "small", "balanced": "medium", "precise": "large"}
    for row, (tier, model) in enumerate(tiers.items()):
        top = 1.3 + 1.8 * row
        box(axes, (6.5, top), (4.4, 1.4), GREEN, tier, **_CODE)
        box(axes, (16.9, top), (4.4, 1.4), BLUE, model, **_CODE)
        arrow(axes, (10.9, top + 0.7), (16.9, top + 0.7))
    label(axes, (13.9, 1.4), _("model and key"))
    return _("Users name a tier. The gateway maps it to a model, and adds the upstream's key.")


@picture
def defences_diagram(figure: Figure) -> str:
    """What a request passes on its way through the gateway, and how it can end at each step."""
    figure.set_figheight(2.3)
    axes = canvas(figure.subplots(), 22, 5.8)
    steps = [
        (_("Queue limit"), _("full: 503"), RED),
        (_("Cache"), _("hit: 200"), GREEN),
        (_("Attempts"), _("answered: 200"), GREEN),
        (_("Fallback"), _("answered: 200"), GREEN),
    ]
    for column, (name, ending, shade) in enumerate(steps):
        left = 4.7 * column
        box(axes, (left, 1.3), (3.7, 1.7), BLUE, name)
        arrow(axes, (left + 3.7, 2.15), (left + 4.7, 2.15))
        arrow(axes, (left + 1.85, 3), (left + 1.85, 4.2))
        box(axes, (left, 4.2), (3.7, 1.3), shade, ending, fontsize=9)
    box(axes, (18.8, 1.3), (3.2, 1.7), RED, "429, 502,\n503, 504", fontsize=9)
    arrow(axes, (9.4, 0.9), (17.8, 0.9), style="<->")
    label(axes, (13.6, 0.4), "deadline_s", **_CODE)
    return _("A request passes the queue limit, the cache, its attempts and a fallback, in turn.")
