"""The drawings that open the Triton chapters. They explain; they hold no measurements."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, colour, picture

_CODE = {"family": "monospace", "size": 9}


@picture
def repository_diagram(figure: Figure) -> str:
    """From a PyTorch module, through a model repository, to a client."""
    figure.set_figheight(3.2)
    axes = canvas(figure.subplots(), 22, 8)
    box(axes, (0, 3.4), (2.7, 1.8), ORANGE, _("PyTorch\nmodel"))
    arrow(axes, (2.7, 4.3), (4.7, 4.3))
    label(axes, (3.7, 3.8), _("export"))
    box(axes, (4.7, 0.8), (5, 7), GREY, fill=0.06)
    label(axes, (7.2, 0.3), _("Model repository"))
    folders = {"digits/": ["1/model.onnx", "2/model.onnx"], "digits_pt/": ["1/model.pt"]}
    for top, (name, files) in zip((1.1, 4.9), folders.items(), strict=True):
        lines = "\n  ".join([name, "config.pbtxt", *files])
        box(axes, (5, top), (4.4, 1.8 + 0.8 * len(files)), BLUE, fill=0.15)
        label(axes, (5.2, top + 0.3), lines, ha="left", va="top", linespacing=1.7, **_CODE)
    arrow(axes, (9.7, 4.3), (11.4, 4.3))
    label(axes, (10.55, 3.8), _("load"))
    box(axes, (11.4, 0.8), (7.4, 7), GREY, fill=0.06)
    label(axes, (15.1, 0.3), "tritonserver", **_CODE)
    label(axes, (13.3, 1.3), _("Backends"))
    for row, backend in enumerate(["ONNX Runtime", "PyTorch", "TensorRT", "Python"]):
        box(axes, (11.7, 1.8 + 1.45 * row), (3.3, 1.25), BLUE, backend, fontsize=9)
    label(axes, (17, 1.3), _("Ports"))
    for row, port in enumerate(["HTTP\n8000", "gRPC\n8001", "metrics\n8002"]):
        box(axes, (15.6, 1.8 + 1.95 * row), (2.9, 1.7), GREEN, port, fontsize=9)
    box(axes, (19.8, 2.7), (2.2, 1.8), ORANGE, _("Client"), fontsize=9)
    for y, end in ((2.65, 3.3), (4.6, 3.9)):
        arrow(axes, (18.5, y), (19.8, end), style="<->")
    return _("A model is exported into a repository. Triton loads it, and clients call Triton.")


@picture
def queue_delay_diagram(figure: Figure) -> str:
    """The same five arrivals, run one by one and gathered into batches."""
    figure.set_figheight(3.3)
    arrivals = [0, 0.6, 1.2, 1.8, 15]
    # Each execution: its start, its length and the requests in it.
    schedules: dict[str, list[tuple[float, float, list[int]]]] = {
        _("Unbatched: each request waits for those before it"): [
            *((3 * index, 3, [index]) for index in range(4)),
            (15, 3, [4]),
        ],
        _("Batched: wait briefly for company, then run together"): [
            (2.2, 3.8, [0, 1, 2, 3]),
            (17.2, 3, [4]),
        ],
    }
    for (title, executions), panel in zip(schedules.items(), figure.subplots(2), strict=True):
        axes = canvas(panel, 20.4, 5)
        axes.set_title(title)
        for start, length, members in executions:
            for index in members:
                arrived = arrivals[index]
                box(axes, (arrived, index), (start - arrived, 0.8), GREY, fill=0.12)
                box(axes, (start, index), (length, 0.8), colour(index), "ABCDE"[index], fill=0.45)
    label(axes, (6.4, 1.9), _("one execution"), ha="left")
    label(axes, (16.1, 3.1), _("queue delay"))
    return _("Four requests finish sooner in one batch. A lone request finishes later.")


@picture
def deadline_diagram(figure: Figure) -> str:
    """The stages of a request, and which of them each time limit covers."""
    figure.set_figheight(2.7)
    axes = canvas(figure.subplots(), 20, 6.4)
    stages = [
        (_("Encode"), 2.8, ORANGE),
        (_("Send"), 2.8, GREEN),
        (_("Wait in the queue"), 5.2, GREY),
        (_("Run the model"), 5.6, BLUE),
        (_("Reply"), 3.6, GREEN),
    ]
    left = 0.0
    for text, width, shade in stages:
        box(axes, (left, 2.4), (width, 1.4), shade, text)
        left += width
    arrow(axes, (2.8, 1.8), (20, 1.8), style="|-|", colour=RED)
    label(axes, (11.4, 0.3), "client_timeout", **_CODE)
    label(axes, (11.4, 1.05), _("The client's deadline, in seconds"))
    arrow(axes, (5.6, 4.4), (10.8, 4.4), style="|-|", colour=RED)
    label(axes, (8.2, 5.3), "default_timeout_microseconds", **_CODE)
    label(axes, (8.2, 6.05), _("The server's limit on queueing, in microseconds"))
    return _(
        "A client's deadline runs from sending to the reply. A server's timeout covers its queue."
    )
