"""Cache blocks: a block table, simulated waste, and what the real server holds and reuses."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.memory.pool import blocks_needed
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, colour, picture

from .simulation import contiguous, paged

__all__ = ["block_table_diagram", "blocks_in_use", "prefix_reuse", "waste_by_block_size"]


@picture
def block_table_diagram(figure: Figure) -> str:
    """Draw two requests whose blocks lie scattered through one pool."""
    axes = canvas(figure.subplots(), 20, 7.2)
    tables = {"A": [0, 2, 5], "B": [3, 7]}
    owners = {block: index for index, table in enumerate(tables.values()) for block in table}
    for index, (name, table) in enumerate(tables.items()):
        left = 0.6 + index * 11
        label(axes, (left, 0.3), _("Block table of request {name}", name=name), ha="left")
        for place, block in enumerate(table):
            box(axes, (left + place * 2.4, 0.9), (2.4, 1.2), colour(index), f"→ {block}")
            start = (left + place * 2.4 + 1.2, 2.1)
            arrow(axes, start, (block * 2.5 + 1.15, 4.4), colour=colour(index))
    tokens_in = {0: 4, 2: 4, 5: 1, 3: 4, 7: 3}
    for block in range(8):
        shade = colour(owners[block]) if block in owners else GREY
        for slot in range(4):
            fill = 0.8 if slot < tokens_in.get(block, 0) else 0.05
            box(axes, (block * 2.5 + slot * 0.575, 4.4), (0.575, 1.2), shade, fill=fill)
        label(axes, (block * 2.5 + 1.15, 6), str(block))
    label(axes, (10, 6.9), _("The pool: blocks of 4 tokens. A filled slot holds one token."))
    return _("Each request has a table that points to blocks anywhere in a shared pool.")


@picture
def waste_by_block_size(figure: Figure, lengths: Sequence[int], max_length: int) -> str:
    """Draw the empty slots of requests of these `lengths`, paged or each reserving `max_length`."""
    axes = figure.subplots()
    room = len(lengths) * (max_length + 256)
    wastes = {str(size): paged(lengths, room, size).waste for size in (4, 8, 16, 32, 64, 128, 256)}
    wastes[_("Contiguous")] = contiguous(lengths, room, max_length).waste
    bars = axes.bar(list(wastes), list(wastes.values()), color=[*[BLUE] * (len(wastes) - 1), RED])
    axes.bar_label(bars, fmt="{:.0%}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel=_("Tokens per block"), ylabel=_("Reserved but empty"), ylim=(0, 1))
    axes.set_title(_("Simulation"))
    axes.grid(False, axis="x")
    return _("Waste grows with the block size, and is largest with a contiguous reservation.")


@picture
def blocks_in_use(
    figure: Figure, tokens: "pd.Series[float]", blocks: "pd.Series[float]", block_size: int
) -> str:
    """Draw a server's `blocks` against its `tokens`, over the steps that `block_size` predicts."""
    axes = figure.subplots()
    counts = range(1, int(tokens.max()) + 2)
    predicted = [blocks_needed(count, block_size) for count in counts]
    axes.step(counts, predicted, where="mid", color=GREY, linewidth=1.2, label=_("Simulation"))
    busy = blocks > 0
    axes.plot(tokens[busy], blocks[busy], "o", color=BLUE, markersize=4, label=_("Real server"))
    axes.set(xlabel=_("Tokens in the cache"), ylabel=_("Blocks in use"), ylim=(0, None))
    axes.locator_params(axis="y", integer=True)
    axes.legend()
    return _("Blocks in use against tokens: a staircase, with the server's readings on it.")


@picture
def prefix_reuse(figure: Figure, results: pd.DataFrame) -> str:
    """Draw the prompt tokens reused and computed for each request in `run_load`'s `results`."""
    figure.set_figheight(1.2 + 0.45 * len(results))
    axes = figure.subplots()
    reused = results["cached_tokens"].fillna(0).astype(int)
    computed = results["prompt_tokens"].fillna(0).astype(int) - reused
    rows = range(len(results))
    axes.barh(rows, reused, color=GREEN, label=_("Reused from the cache"))
    bars = axes.barh(rows, computed, left=reused, color=ORANGE, label=_("Computed"))
    axes.bar_label(bars, [f"TTFT {ttft * 1000:.0f} ms" for ttft in results["ttft"]], padding=4)
    axes.set_yticks(rows, list(results["name"]))
    axes.set(xlabel=_("Prompt tokens"), xlim=(0, 1.2 * max(1, (reused + computed).max())))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=2)
    return _("One bar for each prompt, split into reused and computed tokens.")
