"""Triton's model repository."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, picture

__all__ = ["repository_diagram"]


@picture
def repository_diagram(figure: Figure) -> str:
    """Draw the way from a PyTorch module, through a model repository, to a client."""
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
        label(axes, (5.2, top + 0.3), lines, ha="left", va="top", linespacing=1.7, **CODE_FONT)
    arrow(axes, (9.7, 4.3), (11.4, 4.3))
    label(axes, (10.55, 3.8), _("load"))
    box(axes, (11.4, 0.8), (7.4, 7), GREY, fill=0.06)
    label(axes, (15.1, 0.3), "tritonserver", **CODE_FONT)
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
