"""Sliders over a measured sweep of batching configs."""

import pandas as pd
from matplotlib.figure import Figure

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.plots.batching import SETTINGS, draw_configs
from servinglab.plots.labels import require_known
from servinglab.widgets.explorer import explore, slider

_MEASURED = ["users", "requests_per_s", "p95_ms"]


def batching_sweep(sweep: pd.DataFrame, baseline: pd.DataFrame, budget_ms: float) -> None:
    """Both tables have `users`, `requests_per_s` and `p95_ms`.

    `sweep` also has `max_batch_size`, `delay_ms` and `instances`.
    """
    if sweep.empty or baseline.empty:
        raise BadInputError(_("There is nothing to draw."))
    require_known([*SETTINGS, *_MEASURED], sweep.columns)
    require_known(_MEASURED, baseline.columns)

    def draw(figure: Figure, **values: float) -> str:
        return draw_configs(
            figure, sweep, baseline, tuple(map(values.__getitem__, SETTINGS)), budget_ms
        )

    titles = [_("Largest batch"), _("Queue delay (ms)"), _("Instances")]
    options = [sorted(sweep[name].unique().tolist()) for name in SETTINGS]
    first = [options[0][-1], options[1][len(options[1]) // 2], options[2][0]]
    explore(draw, dict(zip(SETTINGS, map(slider, titles, options, first), strict=True)))
