"""The drawings that open the vLLM chapters. They explain; they hold no measurements."""

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import arrow, box, canvas, label
from servinglab.plots.style import BLUE, GREEN, GREY, ORANGE, RED, colour, picture


@picture
def serving_diagram(figure: Figure) -> str:
    """The two ways to run vLLM."""
    axes = canvas(figure.subplots(), 20, 7.4)
    label(axes, (0, 0.3), _("Offline: one program, one list of prompts"), ha="left")
    box(axes, (0, 0.8), (20, 2.2), GREY, fill=0.06)
    box(axes, (0.4, 1.2), (4.4, 1.4), ORANGE, _("Your script"))
    box(axes, (14, 1.2), (5.6, 1.4), BLUE, _("Engine\nweights + KV cache"))
    arrow(axes, (4.8, 2.1), (14, 2.1), style="<->")
    label(axes, (9.4, 1.6), "LLM(...).generate(prompts)", family="monospace")
    label(axes, (0, 3.9), _("Served: many clients share one engine"), ha="left")
    box(axes, (7.6, 4.4), (12.4, 3), GREY, fill=0.06)
    label(axes, (7.9, 4.8), "vllm serve", ha="left", family="monospace")
    for row in range(3):
        box(axes, (0.4, 4.5 + row), (4.4, 0.8), ORANGE, _("Client {number}", number=row + 1))
        arrow(axes, (4.8, 4.9 + row), (8, 5.7 + 0.35 * row), style="<->")
    label(axes, (6.3, 4.7), "HTTP")
    box(axes, (8, 5.35), (4.4, 1.4), GREEN, _("API server"))
    box(axes, (14, 5.35), (5.6, 1.4), BLUE, _("Engine\nweights + KV cache"))
    arrow(axes, (12.4, 6.05), (14, 6.05), style="<->")
    return _("A script calls the engine directly. Clients reach it through an API server.")


@picture
def kv_cache_diagram(figure: Figure) -> str:
    """Each token adds a key and a value to every layer."""
    axes = canvas(figure.subplots(), 20, 7)
    for column, word in enumerate(["The", "cat", "sat", "on", "the"]):
        x, shade = 2.6 + column * 2.4, ORANGE if column == 4 else BLUE
        label(axes, (x + 1, 0.5), word, family="monospace")
        for y in (1.1, 2.3, 4.1):
            box(axes, (x, y), (1, 1), shade, "K")
            box(axes, (x + 1, y), (1, 1), shade, "V", fill=0.5)
        label(axes, (x + 1, 3.7), "⋮")
    for y, number in ((1.6, "1"), (2.8, "2"), (4.6, "N")):
        label(axes, (0, y), _("Layer {number}", number=number), ha="left")
    arrow(axes, (2.6, 5.6), (11.8, 5.6), style="|-|", colour=BLUE)
    label(axes, (7.2, 6.5), _("Computed once, read at every later step"))
    arrow(axes, (12.2, 5.6), (14.2, 5.6), style="|-|", colour=ORANGE)
    label(axes, (13.2, 6.5), _("New"))
    arrow(axes, (14.4, 3.1), (16.2, 3.1))
    box(axes, (16.3, 2.3), (3.6, 1.6), GREEN, _("Next token") + '\n"mat"')
    return _("A grid of keys and values, with a row for each layer and a column for each token.")


@picture
def block_table_diagram(figure: Figure) -> str:
    """Two requests whose blocks lie scattered through one pool."""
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
def batching_diagram(figure: Figure) -> str:
    """The same six requests, scheduled statically and continuously."""
    figure.set_figheight(3.3)
    lengths = [8, 2, 4, 3, 6, 2]
    titles = [
        _("Static: the next batch waits for the slowest request"),
        _("Continuous: a free place is filled at the next step"),
    ]
    for static, title, panel in zip((True, False), titles, figure.subplots(2), strict=True):
        axes = canvas(panel, 14, 3.9)
        axes.set_title(title)
        free_at = [0, 0, 0]
        for index, length in enumerate(lengths):
            if static and index % 3 == 0:
                free_at = [max(free_at)] * 3
            row = free_at.index(min(free_at))
            for step in range(free_at[row], free_at[row] + length):
                box(axes, (step, row), (0.94, 0.86), colour(index), "ABCDEF"[index], fill=0.45)
            free_at[row] += length
        arrow(axes, (0, 3.2), (max(free_at), 3.2))
        label(axes, (max(free_at), 3.7), _("{count} steps", count=max(free_at)), ha="right")
    return _("Static batching leaves gaps. Continuous batching fills them and ends sooner.")


@picture
def limits_diagram(figure: Figure) -> str:
    """What each of the four tuning flags bounds."""
    figure.set_figheight(3.3)
    axes = canvas(figure.subplots(), 20, 8.2)
    flag = {"family": "monospace", "size": 9}
    box(axes, (5.2, 1.9), (9.6, 4.4), GREY, fill=0.06)
    for row, (held, new) in enumerate([(8.4, 0.4), (4.2, 0.4), (2, 3.4), (6, 0.4)]):
        box(axes, (5.6, 2.2 + row), (held, 0.8), BLUE)
        box(axes, (5.6 + held, 2.2 + row), (new, 0.8), ORANGE, fill=0.8)
    arrow(axes, (5.6, 1.45), (14.4, 1.45), style="<->", colour=RED)
    label(axes, (10, 0.2), "--max-model-len", **flag)
    label(axes, (10, 0.85), _("tokens in one request"))
    arrow(axes, (4.7, 2.2), (4.7, 6), style="<->", colour=RED)
    label(axes, (2.2, 3.6), "--max-num-seqs", **flag)
    label(axes, (2.2, 4.7), _("requests running\nat once"))
    arrow(axes, (15.2, 4.6), (11.1, 4.6), colour=ORANGE)
    label(axes, (17.6, 3.5), "--max-num-\nbatched-tokens", **flag)
    label(axes, (17.6, 4.9), _("new tokens in one\nstep (orange)"))
    label(axes, (10, 6.9), "--gpu-memory-utilization, --kv-cache-memory-bytes", **flag)
    label(axes, (10, 7.6), _("the KV cache that all requests share"))
    return _("Four requests in one cache, with the limit that each flag sets.")
