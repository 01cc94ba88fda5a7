"""Cache blocks: simulated layouts, and what the real server holds and reuses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.memory.blocks import Layout, blocks_needed, contiguous, paged
from servinglab.plots.style import BLUE, GREEN, GREY, INK, ORANGE, RED, colour, picture

POOL_TOKENS = 2048
_ROW_TOKENS = 512
_TABLES_SHOWN = 6


def draw_pools(figure: Figure, lengths: Sequence[int], block_size: int, max_length: int) -> str:
    """One pool filled in both ways, and the block tables of the first requests."""
    figure.set_figheight(5.0)
    top, middle, bottom = figure.subplots(3, height_ratios=[4, 4, 4.2])
    lengths = [min(length, max_length) for length in lengths]
    in_blocks = paged(lengths, POOL_TOKENS, block_size)
    captions = []
    for axes, name, layout in (
        (top, _("Contiguous"), contiguous(lengths, POOL_TOKENS, max_length)),
        (middle, _("Paged"), in_blocks),
    ):
        captions.append(
            _(
                "{name}: {fit} of {total} requests fit, {waste:.0%} of the reserved space is empty",
                name=name,
                fit=len(layout.tables),
                total=len(lengths),
                waste=layout.waste,
            )
        )
        axes.set_title(captions[-1])
        _draw_pool(axes, layout, numbered=layout is in_blocks)
    _draw_tables(bottom, in_blocks)
    return ". ".join(captions)


def _draw_pool(axes: Axes, layout: Layout, *, numbered: bool) -> None:
    size, rows = layout.block_size, POOL_TOKENS // _ROW_TOKENS
    slots = np.ones((POOL_TOKENS, 3))
    for index, (length, table) in enumerate(zip(layout.lengths, layout.tables, strict=True)):
        full = np.array(to_rgb(colour(index)))
        for place, block in enumerate(table):
            slots[block * size : (block + 1) * size] = 0.8 + 0.2 * full
            slots[block * size : block * size + min(size, length - place * size)] = full
            if size >= 16:
                row, column = divmod(block * size, _ROW_TOKENS)
                text = str(block) if numbered else _letter(index)
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
                axes.text(column + 2, row + 0.5, text, size=7, va="center", bbox=backing)
    extent = (0, _ROW_TOKENS, rows, 0)
    axes.imshow(slots.reshape(rows, -1, 3), extent=extent, aspect="auto", interpolation="nearest")
    edges = np.arange(0, POOL_TOKENS, size)
    tops = edges // _ROW_TOKENS
    axes.vlines(edges % _ROW_TOKENS, tops, tops + 1, INK, lw=0.5)
    axes.hlines(range(rows + 1), 0, _ROW_TOKENS, INK, lw=0.5, clip_on=False)
    axes.vlines(_ROW_TOKENS, 0, rows, INK, lw=0.5, clip_on=False)
    axes.set_axis_off()


def _draw_tables(axes: Axes, layout: Layout) -> None:
    axes.set(title=_("Block tables of the first requests"), ylim=(_TABLES_SHOWN, 0), xlim=(0, 1))
    axes.set_axis_off()
    for index, table in enumerate(layout.tables[:_TABLES_SHOWN]):
        blocks = ", ".join(map(str, table[:14])) + (", …" if len(table) > 14 else "")
        tokens = _("{count} tokens", count=layout.lengths[index])
        axes.text(0, index + 0.5, "■", color=colour(index), va="center", size=12)
        axes.text(0.03, index + 0.5, f"{_letter(index)}   {tokens}", va="center")
        axes.text(0.19, index + 0.5, f"→ {blocks}", va="center")


def _letter(index: int) -> str:
    return chr(ord("A") + index % 26)


@picture
def waste_by_block_size(figure: Figure, lengths: Sequence[int], max_length: int) -> str:
    """Simulated waste for each block size, beside one contiguous reservation per request."""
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
    """The server's blocks against the tokens it holds, over the simulation's staircase."""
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
    """For each request from `run_load`, the prompt tokens reused and those computed."""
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
