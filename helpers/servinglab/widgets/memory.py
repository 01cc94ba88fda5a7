"""Sliders over the cache's arithmetic."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.load.workload import require_count
from servinglab.memory.kv import WEIGHT_BYTES
from servinglab.plots.blocks import draw_pools
from servinglab.plots.memory import draw_budget
from servinglab.widgets.explorer import dropdown, explore, slider

MOST_REQUESTS = 26


def block_table(lengths: Sequence[int]) -> None:
    """A simulated pool, filled contiguously and in blocks by requests of these lengths."""
    require_count("len(lengths)", len(lengths), MOST_REQUESTS)
    for length in lengths:
        require_count("length", length, 1_000_000)

    def draw(figure: Figure, block_size: int, requests: int, max_length: int) -> str:
        return draw_pools(figure, lengths[:requests], block_size, max_length)

    counts = list(range(1, len(lengths) + 1))
    controls = {
        "block_size": slider(_("Tokens per block"), [8, 16, 32, 64, 128, 256], 32),
        "requests": slider(_("Requests"), counts, min(8, len(lengths))),
        "max_length": slider(_("Longest request allowed"), [256, 512, 1024, 2048], 512),
    }
    explore(draw, controls)


def memory_budget(models: pd.DataFrame) -> None:
    """How many users fit on a card. `models` has columns `parameters` and `bytes_per_token`."""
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
