"""Where a request can fail on its way to Triton."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import draw_stages
from servinglab.plots.style import picture

__all__ = ["request_path_diagram"]


@picture
def request_path_diagram(figure: Figure) -> str:
    """Draw the gates between a browser and a model's file, and how each one refuses."""
    draw_stages(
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
