"""Sliders over a simulated pool of cache blocks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.load.workload import require_count
from servinglab.plots.style import INK, colour
from servinglab.widgets.explorer import explore, slider

from .simulation import Layout, contiguous, paged

__all__ = ["block_table"]

MOST_REQUESTS = 26
POOL_TOKENS = 2048
_ROW_TOKENS = 512
_TABLES_SHOWN = 6


def block_table(lengths: Sequence[int]) -> None:
    """Show a simulated cache, filled contiguously and in blocks by requests of these `lengths`."""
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
