"""Sliders over a card's memory."""

import pandas as pd
from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.memory.kv import WEIGHT_BYTES
from servinglab.plots.memory import draw_budget
from servinglab.widgets.explorer import dropdown, explore, slider


def memory_budget(models: pd.DataFrame) -> None:
    """Show how many users fit on a card, with controls for the model, precision, card and length.

    `models` is indexed by name, and has the columns `parameters` and `bytes_per_token`.
    """
    if models.empty:
        raise BadInputError(_("There is nothing to draw."))

    def draw(figure: Figure, model: str, precision: str, card_gib: int, tokens: int) -> str:
        weights = models["parameters"][model] * WEIGHT_BYTES[precision]
        return draw_budget(figure, card_gib, weights, models["bytes_per_token"][model], tokens)

    names = list(models.index)
    controls = {
        "model": dropdown(_("Model"), names, names[len(names) // 2]),
        "precision": dropdown(_("Weight precision"), list(WEIGHT_BYTES), "FP16"),
        "card_gib": slider(_("Card memory (GiB)"), [6, 8, 12, 16, 24, 48, 80], 24),
        "tokens": slider(_("Tokens per user"), [512, 1024, 2048, 4096, 8192, 32768], 4096),
    }
    explore(draw, controls)
