"""How Prometheus scrapes the servers."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import CODE_FONT, arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, ORANGE, RED, picture

__all__ = ["scrape_diagram"]


@picture
def scrape_diagram(figure: Figure) -> str:
    """Draw Prometheus between the servers that it reads and the tools that read it."""
    axes = canvas(figure.subplots(), 22, 7.6)
    for row, name in enumerate(["FastAPI", "Triton", "vLLM", "Ray Serve"]):
        box(axes, (0, 1.95 * row), (4.4, 1.6), GREEN, name)
        arrow(axes, (8.5, 2.6 + 0.75 * row), (4.4, 0.8 + 1.95 * row))
    label(axes, (7.3, 0.7), "GET /metrics", **CODE_FONT)
    box(axes, (8.5, 1.9), (5, 3.6), ORANGE)
    label(axes, (11, 2.7), "Prometheus", weight="bold")
    label(axes, (11, 4.1), _("reads every few\nseconds, and stores"), fontsize=9)
    readers = {_("This notebook"): BLUE, "Grafana": BLUE, _("Alert rules"): RED}
    for row, (name, shade) in enumerate(readers.items()):
        box(axes, (17.6, 0.4 + 2.5 * row), (4.4, 1.6), shade, name)
        arrow(axes, (17.6, 1.2 + 2.5 * row), (13.5, 2.8 + 0.9 * row))
    label(axes, (15.3, 1), "PromQL", **CODE_FONT)
    return _("Prometheus pulls metrics from each server. Charts and alerts query Prometheus.")
