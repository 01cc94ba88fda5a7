"""Choosing settings for the hardware. The GPU cases test our choices, not a GPU."""

import math

import pytest

from servinglab import BadInputError, needs_gpu, profile, watch_gpu
from servinglab.environment.spec import conda_specs
from servinglab.machine import probes
from servinglab.servers.vllm_settings import ServeCommand

CARD = "0, GPU-ab12, NVIDIA L4, 580.82.07, 23034, 412, 17"


@pytest.mark.parametrize(
    ("report", "status", "expected"),
    [
        (CARD, 0, "gpu"),
        (CARD.replace("580.", "535."), 0, "cpu"),
        ("NVIDIA-SMI has failed", 9, "cpu"),
        ("No devices were found", 0, "cpu"),
    ],
)
def test_the_profile_follows_the_driver(nvidia_smi, report, status, expected):
    nvidia_smi(report, status)
    assert profile().name == expected


def test_a_hidden_card_is_not_used(nvidia_smi, monkeypatch, capsys):
    nvidia_smi(CARD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not needs_gpu()
    assert "Skipped" in capsys.readouterr().out


def test_the_gpu_sampler_survives_a_missing_reading(nvidia_smi):
    nvidia_smi(CARD.replace(", 17", ", [N/A]"))
    with watch_gpu() as recording:
        pass
    assert recording.peak("memory_mib") == 412
    assert math.isnan(recording.peak("utilization"))


def test_an_unknown_profile_is_refused(monkeypatch):
    monkeypatch.setenv("SERVINGLAB_PROFILE", "tpu")
    with pytest.raises(BadInputError, match="cpu or gpu"):
        profile()


def test_the_gpu_profile_gets_none_of_the_cpu_tuning():
    full = ServeCommand(["vllm", "serve", "m"]).completed("gpu", 9)
    added = "--gpu-memory-utilization 0.8 --host 127.0.0.1 --port 9"
    assert " ".join(full.executable("gpu", quick_start=True)) == f"vllm serve m {added}"
    assert not {"LD_PRELOAD", "TORCH_COMPILE_DISABLE"} & set(full.environment("gpu"))
    assert not any("torch" in spec for spec in conda_specs("gpu"))
    assert "pytorch ==2.13.0 cpu*" in conda_specs("cpu")


def test_a_learners_flags_win_however_they_are_spelled():
    given = "vllm serve m --dtype=half --kv_cache_memory_bytes 1G --no-enforce-eager -tp 2 --port 9"
    full = ServeCommand(given.split()).completed("cpu", 9)
    assert full.executable("cpu", quick_start=True) == f"{given} --host 127.0.0.1".split()
    assert "TORCH_COMPILE_DISABLE" not in full.environment("cpu")


@pytest.mark.parametrize(
    ("bfloat16", "chosen"), [(0.4, "bfloat16"), (1.1, "bfloat16"), (3, "float32")]
)
def test_float32_must_be_clearly_faster(bfloat16, chosen, monkeypatch):
    monkeypatch.delenv("SERVINGLAB_DTYPE", raising=False)
    monkeypatch.setattr(probes, "dtype_seconds", lambda: {"bfloat16": bfloat16, "float32": 1})
    assert probes.cpu_dtype() == chosen


def test_the_data_types_are_measured_once(private_home):
    measured = probes.dtype_seconds()
    assert set(measured) == {"bfloat16", "float32"}
    assert probes.dtype_seconds() == measured
