"""A plan in a notebook, and the planner's widget."""

import pandas as pd
import pytest

from servinglab import BadInputError, display, i18n, widgets
from servinglab.memory.plan import plan_memory
from servinglab.memory.shapes import SHAPES

CONFIG = SHAPES["Llama 3.1 8B"]


def test_a_plan_is_translated_when_shown_and_a_config_stays_text(monkeypatch):
    plan = plan_memory(CONFIG | {"model_type": "<img src=x>\x1b[2J"}, kv_gib=1)
    outputs = []
    monkeypatch.setenv(display.ALL_LANGUAGES, "1")
    monkeypatch.setattr(display, "kernel_shell", object)
    monkeypatch.setattr(display, "_display", outputs.append)
    english = "The planner cannot model an architecture whose `{field}` is {value}."
    monkeypatch.setattr(i18n, "catalogue", lambda code: {english: f"[{code}] {{value}}"})
    plan._ipython_display_()
    for code, version in outputs[0].metadata["servinglab_versions"].items():
        assert f"[{code}]" in version["data"]["text/plain"]
        assert "\x1b" not in version["data"]["text/plain"]
        assert "<img" not in version["data"]["text/html"]


def test_the_widget_follows_its_controls_and_survives_the_impossible(panel, capsys):
    widgets.planner()
    assert "Users at 4,096 tokens each: 10 (estimate)" in capsys.readouterr().out
    model, gpu, tp, weights, cache, length, image = panel
    cache.value = "FP8"
    assert "each: 20 " in image.value
    tp.value = 3
    assert "Valid tensor-parallel sizes" in image.value
    model.value, tp.value = "Llama 3.1 70B", 1
    assert "The weights do not fit" in image.value
    weights.value, gpu.value = "INT4", "H100 SXM 80GB"
    assert "Users at" in image.value
    model.value, length.value = "Llama 2 7B", 8192
    assert "from 1 to 4096" in image.value


def test_the_widget_starts_at_the_learners_model(panel):
    widgets.planner(CONFIG | {"max_position_embeddings": 1000}, gpu="2 x 20GB")
    assert [each.value for each in panel[:-1]] == ["config.json", "20 GiB", 2, "auto", "auto", 1000]
    with pytest.raises(BadInputError, match="num_hidden_layers"):
        widgets.planner({})


def test_the_simple_budget_still_draws(capsys):
    widgets.memory_budget(pd.DataFrame({"parameters": [8e9], "bytes_per_token": [2**17]}, ["8B"]))
    assert "Users that fit: 12, at 0.50 GiB each" in capsys.readouterr().out
