"""Sliders over the choice between paying by the token and paying by the hour."""

from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.application import draw_break_even
from servinglab.widgets.explorer import explore, slider

PRICES = [0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30]


def break_even(input_tokens: float, output_tokens: float) -> None:
    """Monthly cost against traffic, for requests of this many tokens."""
    if not (0 < input_tokens <= 1e7 and 0 < output_tokens <= 1e7):
        raise BadInputError(_("`{name}` must be greater than zero.", name="tokens"))

    def draw(figure: Figure, input_price: float, output_price: float, **own_servers: float) -> str:
        per_request = (input_tokens * input_price + output_tokens * output_price) / 1e6
        return draw_break_even(figure, per_request, **own_servers)

    controls = {
        "input_price": slider(_("Input, $ per million tokens"), PRICES, 0.5),
        "output_price": slider(_("Output, $ per million tokens"), PRICES, 2),
        "hourly": slider(_("One server, $ per hour"), [0.1, 0.25, 0.5, 1, 2, 4, 8], 1),
        "capacity": slider(_("One server, requests/s"), [0.1, 0.5, 1, 2, 5, 10, 20, 50], 5),
        "upkeep": slider(_("Upkeep, $ per month"), [0, 250, 500, 1000, 2000, 5000], 500),
    }
    explore(draw, controls)
