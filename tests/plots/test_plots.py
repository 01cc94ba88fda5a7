import io
import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from servinglab import BadInputError, plots, widgets
from servinglab.i18n import LANGUAGES, catalogue, language, speaking
from servinglab.load.statistics import Timing, results_table
from servinglab.load.workload import Reply
from servinglab.plots.memory import draw_budget
from servinglab.plots.style import render
from servinglab.sampling import Recording
from support import part

draw_pools = part("paged_attention", "widgets").draw_pools
memory_against_threshold = part("fixing_ray", "pictures").memory_against_threshold


@pytest.mark.parametrize("code", LANGUAGES[1:])
def test_the_fonts_have_every_character_of_every_message(code):
    def draw(figure):
        figure.text(0, 0, "".join(sorted(set("".join(catalogue(code).values())) - {"\n", "✗"})))
        return ""

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        render(draw)
    assert [str(warning.message) for warning in caught] == []


@pytest.mark.parametrize(("block", "longest"), list(itertools.product([8, 256], [256, 2048])))
def test_the_pools_draw_at_the_sliders_ends(block, longest):
    _png, alt = render(lambda figure: draw_pools(figure, [300] * 16, block, longest))
    assert f"Contiguous: {2048 // longest} of 16 requests fit" in alt


def test_the_budget_says_when_the_weights_do_not_fit():
    assert (
        render(lambda figure: draw_budget(figure, 8, 16e9, 1e5, 512))[1]
        == "The weights do not fit."
    )


def test_a_leak_is_described_by_its_peak_when_the_last_sample_follows_the_kill(capsys):
    memory_against_threshold([1.3, 2.1, 1.2], 2.3)
    assert "peaks at 2.1" in capsys.readouterr().out


def test_a_timeline_takes_failures_and_any_name(capsys):
    timings = [Timing(r"$\frac{$", 0, 1, Reply(error="refused")), Timing("요청", 0, 2, Reply())]
    plots.timeline(results_table(timings, 0))
    assert "timeline" in capsys.readouterr().out


def test_an_unknown_metric_lists_the_known_ones():
    with Recording(lambda: {"queue": 1}, 1) as recording:
        pass
    with pytest.raises(BadInputError, match="metrics: queue"):
        plots.over_time(recording, "quue")


def test_an_unknown_column_lists_the_known_ones():
    with pytest.raises(BadInputError, match="latency"):
        plots.sweep(pd.DataFrame({"latency": [1]}), "latncy", flag="--x")


def test_a_notebooks_folder_sets_its_language(tmp_path, monkeypatch):
    folder = tmp_path / "labs/ko/solutions"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert language() == "ko"
    with speaking("id"):
        assert language() == "id"


def test_the_batching_widget_redraws_for_each_slider(panel):
    grid = itertools.product([4, 16], [0, 5, 40], [1, 2], [1, 16])
    sweep = pd.DataFrame(grid, columns=["max_batch_size", "delay_ms", "instances", "users"])
    sweep = sweep.assign(requests_per_s=100 * sweep.users, p95_ms=5 + sweep.delay_ms)
    widgets.batching_sweep(sweep, sweep.head(2), budget_ms=20)
    size, delay, instances, image = panel
    assert "up to 16, a delay of 5 ms, and an instance count of 1" in image.value
    size.value, delay.value, instances.value = 4, 40, 2
    assert "up to 4, a delay of 40 ms, and an instance count of 2" in image.value


def test_korean_has_a_regular_and_a_bold_weight_without_system_fonts(caplog):
    def ink(weight):
        png, _alt = render(lambda figure: figure.text(0, 0.5, "한글" * 9, weight=weight).get_text())
        return (255 - np.asarray(Image.open(io.BytesIO(png)).convert("L"), int)).sum()

    assert ink("bold") > 1.2 * ink("normal")
    assert "findfont" not in caplog.text
