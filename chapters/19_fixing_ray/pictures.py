"""Where a replica's life can fail, and a node's memory against Ray's threshold."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from servinglab.i18n import _
from servinglab.plots.shapes import draw_stages
from servinglab.plots.style import RED, picture

__all__ = ["replica_life_diagram"]


@picture
def replica_life_diagram(figure: Figure) -> str:
    """Draw the stages on the way to a running replica, and how each one fails."""
    draw_stages(
        figure,
        [
            (_("A node joins"), "Failed to\nconnect to GCS"),
            (_("The class\nis pickled"), "Could not\nserialize"),
            (_("A node\nis chosen"), "... to be\nscheduled"),
            (_("The constructor\nruns"), "failed to start\n3 times"),
            (_("It serves"), "running low\non memory"),
        ],
    )
    return _("Five stages lead to a running replica. Each fails with words of its own.")


@picture
def memory_against_threshold(figure: Figure, used: Sequence[float], threshold: float) -> str:
    """Draw the GiB `used` after each request, and the memory monitor's `threshold`."""
    figure.set_figheight(2.3)
    axes = figure.subplots()
    axes.plot(range(len(used)), used, marker=".")
    axes.axhline(threshold, color=RED, linestyle="--", linewidth=1.2)
    axes.text(0, threshold + 0.04, _("The monitor's threshold"), color=RED, va="bottom", size=9)
    axes.set(xlabel=_("Requests"), ylabel="GiB", ylim=(min(used) - 0.2, threshold + 0.35))
    axes.set_title(_("Memory in use on the machine"))
    return _(
        "Memory starts at {first:.1f} GiB and peaks at {peak:.1f}. The threshold is {limit:.1f}.",
        first=used[0],
        peak=max(used),  # The last sample may follow the kill.
        limit=threshold,
    )
